"""The known encoders, and what an encoder's name means."""

import re
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from core.errors import EncoderError

UNKNOWN_GFLOPS = 35.0
"""The guess for an encoder that is not registered: a ViT-B/16, midway between small and large."""

_HUB_ID = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}", re.ASCII)


@dataclass(frozen=True, slots=True)
class EncoderSpec:
    name: str
    title: str
    summary: str
    download_mb: int
    gflops: float
    """For one 224 px patch, with a multiply-add counted as two."""
    dim: int
    licence: str
    gated: bool = False
    hub_id: str | None = None
    origin: str | None = None
    """Where to get weights that are not on the hub."""
    mean: list[float] | None = field(default=None, hash=False)
    std: list[float] | None = field(default=None, hash=False)
    architecture: str | None = None
    """timm's name for the network; None for a transformers model."""
    arguments: dict[str, Any] = field(default_factory=dict, hash=False)
    swiglu: bool = False
    with_token_mean: bool = False
    """The class token is joined to the mean of the image's tokens, registers left out."""


ENCODERS = {
    name: EncoderSpec(name=name, **fields)
    for name, fields in tomllib.loads(
        Path(__file__).with_name("registry.toml").read_text(encoding="utf-8")
    ).items()
}
_BY_ALIAS = {
    alias.lower(): spec
    for spec in ENCODERS.values()
    for alias in (spec.name, spec.title, spec.hub_id)
    if alias
}


@dataclass(frozen=True, slots=True)
class Source:
    """What a name points to: a hub repository or local files (bare `retccl` has neither)."""

    name: str
    spec: EncoderSpec | None = None
    hub_id: str | None = None
    path: Path | None = None

    @property
    def title(self) -> str:
        return self.spec.title if self.spec else self.name


def resolve(name: str) -> Source:
    """An existing folder wins over a hub id spelled alike, but not over a registered name."""
    name = name.removeprefix("hf-hub:")
    if name.startswith("timm:"):
        if "." not in name:
            raise EncoderError(
                f"{name} names a network but not its weights. Add timm's pretrained tag, "
                "as in timm:resnet18.a1_in1k."
            )
        name = name.replace(":", "/", 1)
    if spec := _BY_ALIAS.get(name.lower()):
        return Source(spec.name, spec, hub_id=spec.hub_id)
    alias, _, location = name.partition("=")
    if location and (spec := _BY_ALIAS.get(alias.lower())):
        path = _absolute(location)
        return Source(f"{spec.name}={path}", spec, path=path)
    path = _absolute(name)
    if not (name and path.exists()):
        if _HUB_ID.fullmatch(name):
            return Source(name, hub_id=name)
        if not re.search(r"[/\\]", name):
            raise EncoderError(
                f"There is no encoder called {name!r}. Choose one of {', '.join(ENCODERS)}, "
                "or give a Hugging Face id (org/name) or a folder."
            )
    return Source(str(path), path=path)


def _absolute(location: str) -> Path:
    try:
        path = Path(location).expanduser()
        # A file's own name is kept: in a hub cache it links to a blob with no extension.
        return path.parent.resolve() / path.name if path.is_file() else path.resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise EncoderError(
            f"{location[:200]!r} is neither an encoder's name nor a usable path. "
            f"Choose one of {', '.join(ENCODERS)}, or give a folder."
        ) from error


def canonical(name: str) -> str:
    """The one spelling of a name, and the whole of a path."""
    return resolve(name).name


def default_encoder(device: str) -> str:
    return "kaiko-vits16" if device == "cpu" else "phikon-v2"


# A model's recipe may be a stranger's. These three read only its words, and touch no path.


def is_listed(name: str) -> bool:
    return name.lower() in _BY_ALIAS


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name))


def spec_of(name: str) -> EncoderSpec | None:
    """Also of `uni=/path`."""
    return _BY_ALIAS.get(name.partition("=")[0].lower())


def gflops(name: str) -> float:
    spec = spec_of(name)
    return spec.gflops if spec else UNKNOWN_GFLOPS
