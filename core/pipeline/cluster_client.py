"""Reaching a Dask cluster: somebody's scheduler, or a private one over this machine's GPUs."""

import ipaddress
import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import dask
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from core.errors import MorphoscopeError

GPUS = "gpus"
CONNECT_S = 5.0
_LOOPBACK = "127.0.0.1"


@contextmanager
def connect(address: str) -> Iterator[Client]:
    # It logs tracebacks on losing the scheduler, which gets an error of ours.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        if address == GPUS:
            cluster = stack.enter_context(local_cluster(gpu_environments()))
            yield stack.enter_context(Client(cluster, set_as_default=False))
        else:
            yield stack.enter_context(_reach(address))


def _reach(address: str) -> Client:
    try:
        parts = urlsplit(address if "://" in address else f"tcp://{address}")
        if not (parts.hostname and parts.port):
            raise ValueError("it needs a host and a port")
        if not (parts.scheme in ("tls", "wss") or _is_loopback(parts.hostname) or _plain_allowed()):
            raise MorphoscopeError(
                f"{address} is not a tls:// address. Without TLS, anybody who can reach a Dask "
                "scheduler can run code as you and read your slides. Set up TLS (docs/cluster.md) "
                "or, on a network that you trust, DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=False."
            )
        return Client(address, timeout=CONNECT_S, set_as_default=False)
    # Dask reports missing TLS settings as a TypeError or a RuntimeError.
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error).splitlines()[0].rstrip(".") if str(error) else type(error).__name__
        raise MorphoscopeError(
            f"No Dask scheduler could be reached at {address}: {cause}. Give --cluster the address "
            "that the scheduler printed, such as tls://head:8786, and check that it is running "
            "and that this machine has its TLS settings (docs/cluster.md)."
        ) from error


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _plain_allowed() -> bool:
    """Dask's own default is None."""
    return dask.config.get("distributed.comm.require-encryption") not in (None, True)


def gpu_environments() -> list[dict[str, str]]:
    """For each GPU that this process may use, the variables that show a worker that one alone."""
    import torch

    if not (count := torch.cuda.device_count()):
        raise MorphoscopeError(
            f"--cluster {GPUS} found no CUDA GPU. Check the driver, torch's build and "
            "CUDA_VISIBLE_DEVICES, or leave out --cluster."
        )
    # A worker's variable replaces this one, so it must repeat its entry and not its position.
    allowed = os.environ.get("CUDA_VISIBLE_DEVICES")
    devices = allowed.split(",")[:count] if allowed else map(str, range(count))
    return [{"CUDA_VISIBLE_DEVICES": device.strip()} for device in devices]


@contextmanager
def local_cluster(environments: Sequence[dict[str, str]]) -> Iterator[SpecCluster]:
    """A worker for each environment. A key made for this run keeps other users out."""
    private = {"host": _LOOPBACK, "protocol": "tls://", "security": Security.temporary()}
    # Dask opens a web port even without a dashboard, so that port is given nothing to serve.
    private |= {"dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
    settings = {
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
        # By default it slows torch's allocations, and leaks into this process.
        "distributed.nanny.pre-spawn-environ": {},
    }
    worker = private | {
        "nthreads": max(1, CPU_COUNT // len(environments)),
        "memory_limit": 0,
        # A terminal sends Ctrl-C to the workers too, but it is for this process to close them.
        "preload": ["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
        "silence_logs": logging.CRITICAL,
    }
    with (
        dask.config.set(settings),
        SpecCluster(
            scheduler={"cls": Scheduler, "options": private | {"port": 0}},
            workers={
                place: {"cls": Nanny, "options": worker | {"env": environment}}
                for place, environment in enumerate(environments)
            },
            security=private["security"],
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster
