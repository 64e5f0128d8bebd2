"""Which arrays a model's weights must hold. A wrong shape might broadcast to a wrong call."""

from collections.abc import Mapping

import numpy as np
from pydantic import TypeAdapter, ValidationError

from core.heads.blend import Blend

Arrays = Mapping[str, np.ndarray]
Sizes = dict[str, int]
"""Of each named axis, as the first array that has it shows."""

_PROTOTYPES = {
    "mean": "features",
    "scale": "features",
    "shortcut": "latent features",
    "centres": "prototypes latent",
}
_FAMILIARITY = {"centre": "features", "whitening": "features features"}
_HEADS = {
    "linear": {"weight": "features", "bias": "one"},
    "attention": {
        "embed": "members width features",
        "embed_bias": "members width",
        "attend": "members gates width",
        "attend_bias": "members gates",
        "score": "members gates",
        "classify": "members width",
        "classify_bias": "members",
    },
    "prototype": {
        "embed": "prototypes units summary",
        "embed_bias": "prototypes units",
        "classify": "prototypes units",
        "gate_power": "one",
    },
}


class Misshapen(ValueError):
    """Says what is wrong, in words for a user."""


def check_arrays(arrays: Arrays, *, prototypes: int, trained: bool) -> None:
    sizes = {"one": 1, "prototypes": prototypes}
    _check_prototypes(arrays, "prototypes.", sizes)
    if not trained:
        return
    sizes["summary"] = 1 + 2 * sizes["latent"]
    _check(arrays, "familiarity.", _FAMILIARITY, sizes)
    blended = _blended_heads(arrays)
    for head, shapes in _HEADS.items():
        if head in blended or _has(arrays, f"{head}."):
            _check(arrays, f"{head}.", shapes, sizes)
    prefix = "screen."
    while _has(arrays, prefix):
        _check_prototypes(arrays, prefix, {"features": sizes["features"]})
        _check(arrays, prefix, {"artefacts": "marked"}, {}, dtype="int64")
        prefix += "screen."


def _has(arrays: Arrays, prefix: str) -> bool:
    return any(name.startswith(prefix) for name in arrays)


def _check_prototypes(arrays: Arrays, prefix: str, sizes: Sizes) -> None:
    shapes, given = dict(_PROTOTYPES), "features"
    depth = max(
        sum(name.startswith(prefix + part) for name in arrays) for part in ("weight.", "bias.")
    )
    for layer in range(depth):
        made = "latent" if layer == depth - 1 else f"hidden{layer}"
        shapes |= {f"weight.{layer}": f"{made} {given}", f"bias.{layer}": made}
        given = made
    _check(arrays, prefix, shapes, sizes)


def _check(
    arrays: Arrays, prefix: str, shapes: Mapping[str, str], sizes: Sizes, dtype: str = "float32"
) -> None:
    for part, axes in shapes.items():
        if (array := arrays.get(name := prefix + part)) is None:
            raise Misshapen(f"it lacks the array `{name}`")
        found = dict(zip(axes.split(), array.shape, strict=False))
        sizes.update(found | sizes)
        if not array.size or array.shape != tuple(map(sizes.get, axes.split())):
            raise Misshapen(f"`{name}` has the shape {array.shape}, which does not fit the rest")
        if array.dtype != dtype or not np.isfinite(array).all():
            raise Misshapen(f"`{name}` does not hold finite {dtype} numbers")


def _blended_heads(arrays: Arrays) -> set[str]:
    if "blend" not in arrays:
        raise Misshapen("it lacks the array `blend`")
    try:
        blend = TypeAdapter(Blend).validate_json(arrays["blend"].tobytes(), strict=True)
    except ValidationError as error:
        raise Misshapen("`blend` cannot be read") from error
    heads = set(blend.weights)
    numbers = [*blend.weights.values(), *blend.centres.values(), blend.baseline, blend.threshold]
    if not (heads and heads <= blend.centres.keys() & _HEADS and np.isfinite(numbers).all()):
        raise Misshapen("`blend` is no blend of heads")
    return heads
