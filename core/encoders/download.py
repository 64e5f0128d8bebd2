"""Downloads one encoder into the Hugging Face cache, with progress and cancelling."""

import math
from concurrent.futures import CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

import httpx2
from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    hf_hub_download,
    hf_hub_url,
    logging,
)
from tqdm import tqdm

from core.encoders.layout import (
    CHECKPOINTS,
    CONFIG,
    PREPROCESSOR,
    is_timm,
    needs_preprocessor,
    read_settings,
    shard_names,
)
from core.encoders.registry import Source
from core.errors import EncoderError
from core.progress import Progress

ANSWER_TIMEOUT_S = 10

constants.HF_HUB_DISABLE_TELEMETRY = True
constants.HF_HUB_DISABLE_SYMLINKS_WARNING = True
# Xet transfers run in native threads, which an exception from the byte counter cannot stop.
constants.HF_HUB_DISABLE_XET = True
# Progress and cancelling come once per chunk, and the usual 10 MB take long on a slow line.
constants.DOWNLOAD_CHUNK_SIZE = 2**20
logging.set_verbosity_error()


@dataclass(slots=True)
class _Transfer:
    done_bytes: int = 0
    total_bytes: int = 0
    cancelled: bool = False


def download_snapshot(source: Source, revision: str | None, progress: Progress) -> Path:
    """Returns the snapshot's folder, which is named after its commit."""
    transfer = _Transfer()
    outcome: Future[Path] = Future()

    def work() -> None:
        try:
            outcome.set_result(_download(source, revision, transfer))
        except Exception as error:
            outcome.set_exception(error)

    def report() -> None:
        done, total = (math.ceil(n / 1e6) for n in (transfer.done_bytes, transfer.total_bytes))
        progress.update(f"Downloading {source.title}", done, total)

    report()
    # A daemon, so that a stalled connection holds up neither cancelling nor the program's exit.
    Thread(target=work, name="encoder download", daemon=True).start()
    try:
        while not outcome.done():
            wait([outcome], timeout=0.2)
            report()
    finally:
        transfer.cancelled = True
    try:
        return outcome.result()
    except (OSError, ValueError, httpx2.HTTPError, errors.EntryNotFoundError) as error:
        raise EncoderError(_explain(source, revision, error)) from error


def _download(source: Source, revision: str | None, transfer: _Transfer) -> Path:
    hub_id = str(source.hub_id)

    class ByteCounter(tqdm):
        def __init__(self, **_: Any) -> None:
            super().__init__(disable=True)

        def update(self, n: int = 1) -> None:
            if transfer.cancelled:
                raise CancelledError
            if transfer.total_bytes:
                transfer.done_bytes += n

    def size(name: str) -> int:
        url = hf_hub_url(hub_id, name, revision=revision)
        return get_hf_file_metadata(url, timeout=ANSWER_TIMEOUT_S).size or 0

    def get(name: str) -> Path:
        return Path(hf_hub_download(hub_id, name, revision=revision, tqdm_class=ByteCounter))

    # Asking for the size fails at once when offline; a download would go on retrying.
    size(CONFIG)
    snapshot = get(CONFIG).parent
    revision = snapshot.name
    config = read_settings(snapshot / CONFIG)
    if not is_timm(config) and "model_type" not in config:
        raise errors.EntryNotFoundError(CONFIG)
    if needs_preprocessor(source.spec, config):
        with suppress(errors.RemoteEntryNotFoundError):
            get(PREPROCESSOR)
    for name in CHECKPOINTS:
        with suppress(errors.RemoteEntryNotFoundError):
            size(name)
            break
    files = shard_names(get(name)) if name.endswith(".json") else [name]
    transfer.total_bytes = sum(size(file) for file in files)
    for file in files:
        get(file)
    transfer.done_bytes = transfer.total_bytes
    return snapshot


def _explain(source: Source, revision: str | None, error: Exception) -> str:
    page = f"https://huggingface.co/{source.hub_id}"
    folder = f"{source.name}=/path/to/folder" if source.spec else "/path/to/folder"
    by_hand = f"copy its files to this machine and give the encoder as {folder}"
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else error
    gated = source.spec is not None and source.spec.gated
    status = cause.response.status_code if isinstance(cause, errors.HfHubHTTPError) else None
    if isinstance(cause, errors.GatedRepoError) or (gated and status in (401, 403)):
        return (
            f"{source.title} needs its makers' permission. Accept the terms at {page}, run "
            f"`hf auth login` with that account and try again, or {by_hand}."
        )
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"{page} has no revision {revision}. Check the model's recipe, or make a new model."
    if isinstance(cause, errors.RepositoryNotFoundError):
        return (
            f"{page} does not exist, or is private. Check the spelling, run `hf auth login` "
            f"if it is private, or {by_hand}."
        )
    if isinstance(cause, errors.EntryNotFoundError):
        return f"{page} holds no timm or transformers model ({CONFIG} and its weights)."
    if status:
        problem = f"the server answered with status {status}. Try again later"
    elif isinstance(cause, errors.OfflineModeIsEnabled):
        problem = "HF_HUB_OFFLINE is set. Unset it"
    elif isinstance(cause, httpx2.HTTPError):
        problem = "Hugging Face cannot be reached. Check the connection and try again"
    else:
        problem = f"{str(error).rstrip('.')}. Try again with room in {constants.HF_HUB_CACHE}"
    return f"{source.title} could not be downloaded: {problem}, or {by_hand}."
