"""The socket, the link that leads to it, and uvicorn."""

import gc
import signal
import socket
import sys
from urllib.parse import quote

import uvicorn
from starlette.types import ASGIApp

from core.errors import MorphoscopeError
from core.study.users import Users
from viewer.site import Site

DEFAULT_PORTS = range(8050, 8100)
MIN_SHARED_TOKEN = 16
OPEN_FILES = 4096


def require_safe(site: Site, users: Users, token: str) -> None:
    if site.is_shared and not users.exist():
        raise MorphoscopeError(
            f"Serving at {site.origin or site.host} would open the study to the network, and it "
            "has no accounts. Add one with `morphoscope users add NAME`, or stay on 127.0.0.1."
        )
    if site.is_shared and len(token) < MIN_SHARED_TOKEN:
        raise MorphoscopeError(
            "MORPHOSCOPE_TOKEN is short enough to guess over a network. Unset it, or give it "
            f"{MIN_SHARED_TOKEN} or more random characters."
        )


def listen(host: str, port: int | None) -> socket.socket:
    """Connections queue from here on, so the link works as soon as it is printed."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in DEFAULT_PORTS if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family, backlog=1024)
        except OSError as error:
            reason = error.strerror
    raise MorphoscopeError(
        f"Port {candidate} of {host} cannot be used: {reason}. Choose another --port or --host."
    )


def link(listener: socket.socket, site: Site, page: str, token: str) -> str:
    return f"{site.origin or own_origin(listener)}{site.prefix}{page}?token={quote(token, '')}"


def own_origin(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def _allow_open_files() -> None:
    """macOS starts a process with 256, which twenty browsers come close to using."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            wanted = hard if 0 <= hard < OPEN_FILES else OPEN_FILES
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def run(app: ASGIApp, listener: socket.socket) -> None:
    _allow_open_files()
    config = uvicorn.Config(
        app,
        # An access log would hold the token, and costs a third of a tile's time.
        access_log=False,
        log_level="warning",
        proxy_headers=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    # uvicorn passes the signal on once it has stopped. Unwinding kills even a worker that is stuck.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # What has been imported stays for good, so no request waits while it is searched for garbage.
    gc.freeze()
    uvicorn.Server(config).run([listener])
