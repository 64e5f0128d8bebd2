"""Patches as a recipe has the encoder see them. Run this in a decoder process."""

from dataclasses import dataclass

import numpy as np

from core.patches.edges import is_blank
from core.patches.macenko import normalise
from core.recipe import MACENKO, PATCH_PX, Recipe
from core.slides.info import SlideInfo
from core.slides.pixels import read_patches


@dataclass(frozen=True, slots=True)
class Prepared:
    """A patch that is neither kept nor rejected could not be read."""

    patches: np.ndarray
    """[kept, PATCH_PX, PATCH_PX, 3]"""
    kept: np.ndarray
    rejected: np.ndarray


def prepare_patches(info: SlideInfo, xy: np.ndarray, side_px: int, recipe: Recipe) -> Prepared:
    patches, readable = read_patches(info, xy, side_px, PATCH_PX)
    rejected = readable & [recipe.reject_blank and is_blank(patch) for patch in patches]
    kept = readable & ~rejected
    if not kept.all():
        patches = patches[kept]
    if recipe.colour == MACENKO:
        for patch in patches:
            patch[:] = normalise(patch)
    return Prepared(patches, kept, rejected)
