"""A model's numbers, between its folder and the device."""

import hashlib
from dataclasses import asdict
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from core.errors import MorphoscopeError
from core.files import digest
from core.prototypes.arrays import under_prefix, with_prefix
from core.prototypes.settings import DiscoverySettings
from core.recipe import Recipe
from core.results.models import WEIGHTS, Model

if TYPE_CHECKING:
    from core.heads.classifier import Classifier
    from core.prototypes.discovery import Discovery
    from core.prototypes.prototypes import Prototypes

_PREFIX = "prototypes."


def prototype_arrays(prototypes: "Prototypes") -> dict[str, np.ndarray]:
    return with_prefix(_PREFIX, prototypes.to_arrays())


def discovery_card(
    found: "Discovery",
    recipe: Recipe,
    settings: DiscoverySettings,
    *,
    patches: int,
    slides: int,
    seen: set[str],
) -> dict[str, Any]:
    arrays = sorted(found.prototypes.to_arrays().items())
    numbers = hashlib.sha256(b"".join(array.tobytes() for _, array in arrays)).hexdigest()
    facts = {
        "id": digest(recipe.key, numbers),
        "settings": asdict(settings),
        "patches": patches,
        "slides": slides,
        "warnings": found.warnings,
        "seen": sorted(seen),
    }
    return {"shares": found.shares, "discovery": facts}


@lru_cache(maxsize=2)
def load(model: Model, device: str) -> tuple["Prototypes", "Classifier | None"]:
    from core.heads.classifier import Classifier
    from core.pipeline.shapes import Misshapen, check_arrays
    from core.prototypes.prototypes import Prototypes

    arrays = model.arrays()
    try:
        check_arrays(arrays, prototypes=len(model.shares), trained=bool(model.training))
    except Misshapen as error:
        raise MorphoscopeError(
            f"{model.folder / WEIGHTS} cannot be used: {error}. Get the model's folder again "
            "from whoever made it, or fit it again."
        ) from error
    prototypes = Prototypes.from_arrays(under_prefix(_PREFIX, arrays)).to(device)
    return prototypes, Classifier.from_arrays(prototypes, arrays) if model.training else None
