"""Finds an encoder's files, on disk or in the Hugging Face cache, and names their revision."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants

from core.encoders.layout import (
    CONFIG,
    PREPROCESSOR,
    checkpoint_files,
    needs_preprocessor,
    read_settings,
)
from core.encoders.registry import ENCODERS, Source, resolve
from core.errors import EncoderError, EncoderNotDownloaded
from core.files import digest
from core.progress import QUIET, Progress

_COMMIT = re.compile(r"[0-9a-f]{40}")
_file_hashes: dict[tuple[Path, int, int, int], str] = {}


@dataclass(frozen=True, slots=True)
class Weights:
    name: str
    path: Path
    """A folder, or a lone checkpoint file."""
    revision: str


def is_downloaded(name: str, revision: str | None = None) -> bool:
    """Reads no weights, so local files are compared with `revision` only by `fetch`."""
    try:
        source = resolve(name)
        if source.path:
            return bool(_local_files(source, source.path))
        return _cached_snapshot(source, revision) is not None
    except EncoderError:
        return False


def fetch(
    name: str, *, revision: str | None = None, download: bool, progress: Progress = QUIET
) -> Weights:
    """Uses the network only if the files are missing and `download` allows it."""
    source = resolve(name)
    if source.path:
        return _local_weights(source, source.path, revision, progress)
    if source.spec and source.spec.origin:
        raise EncoderError(
            f"{source.title} is not on Hugging Face. Get {source.spec.origin}, and give the "
            f"encoder as {source.name}=/path/to/that/file. {_alternatives(source)}"
        )
    if revision and not _COMMIT.fullmatch(revision):
        raise EncoderError(
            f"{source.title} has no revision {revision!r}: a revision on Hugging Face is a "
            "commit of 40 hexadecimal digits. Check the model's recipe."
        )
    snapshot = _cached_snapshot(source, revision)
    if snapshot is None:
        if not download:
            size = f" ({source.spec.download_mb:,} MB)" if source.spec else ""
            which = f" at revision {revision[:8]}" if revision else ""
            raise EncoderNotDownloaded(
                f"{source.title}{which} is not on this machine. Download it{size} to go on."
            )
        # The hub's HTTP client takes half a second to import, which the web process is spared.
        from core.encoders.download import download_snapshot

        try:
            snapshot = download_snapshot(source, revision, progress)
        except EncoderError as error:
            raise EncoderError(f"{error} {_alternatives(source)}") from error
    return Weights(source.name, snapshot, snapshot.name)


def _cached_snapshot(source: Source, revision: str | None) -> Path | None:
    if source.hub_id is None:
        return None
    repository = Path(constants.HF_HUB_CACHE, "models--" + source.hub_id.replace("/", "--"))
    main = repository / "refs" / "main"
    commit = revision or (main.read_text().strip() if main.is_file() else "")
    snapshot = repository / "snapshots" / commit
    if not (_COMMIT.fullmatch(commit) and (snapshot / CONFIG).is_file()):
        return None
    # Another program may have cached the model without the file that holds its normalisation.
    if needs_preprocessor(source.spec, read_settings(snapshot / CONFIG)) and not any(
        (folder / PREPROCESSOR).exists() for folder in (snapshot, repository / ".no_exist" / commit)
    ):
        return None
    return snapshot if checkpoint_files(snapshot) else None


def _local_files(source: Source, path: Path) -> list[Path]:
    """Every file that decides the features."""
    if not path.exists():
        raise EncoderError(f"{path} does not exist. Give the encoder's path with --encoder.")
    spec = source.spec
    if not (spec and spec.architecture and spec.mean) and not (path / CONFIG).is_file():
        raise EncoderError(
            f"{path} is not a folder with a {CONFIG}. Give the folder that timm or transformers "
            "saved, or say which encoder's weights these are, as in retccl=/path/best_ckpt.pth."
        )
    checkpoint = checkpoint_files(path)
    if not checkpoint:
        raise EncoderError(
            f"{path} holds no complete weights. Put the encoder's model.safetensors or "
            "pytorch_model.bin there."
        )
    return checkpoint + [path / name for name in (CONFIG, PREPROCESSOR) if (path / name).is_file()]


def _local_weights(source: Source, path: Path, revision: str | None, progress: Progress) -> Weights:
    try:
        found = digest([_file_hash(file, progress) for file in _local_files(source, path)])
    except OSError as error:
        raise EncoderError(f"{path} cannot be read ({error}). Check its permissions.") from error
    if revision and revision != found:
        raise EncoderError(
            f"The files in {path} are revision {found}, not the {revision} that was asked for. "
            "Put the original files back, or make a new model with these."
        )
    return Weights(source.name, path, found)


def _file_hash(file: Path, progress: Progress) -> str:
    """Remembered while the file is unchanged, since gigabytes take seconds to read."""
    status = file.stat()
    key = (file, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if key not in _file_hashes:
        sha256 = hashlib.sha256()
        with file.open("rb") as stream:
            while block := stream.read(16_000_000):
                sha256.update(block)
                if stream.tell() < status.st_size:
                    done_mb, total_mb = stream.tell() // 10**6, status.st_size // 10**6
                    progress.update("Checking the encoder", done_mb, total_mb)
        _file_hashes[key] = sha256.hexdigest()
    return _file_hashes[key]


def _alternatives(source: Source) -> str:
    others = [spec for spec in ENCODERS.values() if spec.hub_id and spec is not source.spec]
    ready = [spec.name for spec in others if is_downloaded(spec.name)]
    rest = [spec for spec in others if spec.name not in ready]
    groups = {
        "already downloaded": ready,
        "open to all": [spec.name for spec in rest if not spec.gated],
        "on request": [spec.name for spec in rest if spec.gated],
    }
    listed = "; ".join(f"{', '.join(names)} ({kind})" for kind, names in groups.items() if names)
    return f"Other encoders: {listed}."
