"""The options that choose a recipe, shared by every command that needs features."""

import functools
import inspect
from collections.abc import Callable
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from cli import options
from core.progress import QUIET, Progress
from core.recipe import PATCH_UM, Recipe, TissueSettings

if TYPE_CHECKING:
    from core.pipeline.engine import Engine


class Tiling(StrEnum):
    standard = "standard"
    paper_b = "paper-b"


_SIZE_AND_REJECTION = {Tiling.standard: (PATCH_UM, False), Tiling.paper_b: (256.0, True)}

TilingName = Annotated[
    Tiling | None,
    Option(
        "--tiling",
        help="standard is --patch-um 112 --keep-blank; paper-b is --patch-um 256 --reject-blank. "
        "Default: as the study's features, else standard.",
    ),
]
RejectBlank = Annotated[
    bool | None,
    Option("--reject-blank/--keep-blank", help="Leave out patches that are under 2% edges."),
]
Macenko = Annotated[
    bool | None, Option("--macenko/--no-macenko", help="Normalise the stain of each patch.")
]


def chosen_recipe(
    engine: "Engine",
    encoder: options.EncoderName = None,
    *,
    patch_um: options.PatchMicrons = None,
    keep_pen: options.KeepPen = False,
    skip_holes: options.SkipHoles = False,
    tiling: TilingName = None,
    reject_blank: RejectBlank = None,
    macenko: Macenko = None,
    progress: Progress = QUIET,
) -> Recipe:
    """A single option wins over --tiling, which wins over what the study holds."""
    if tiling:
        size, rejection = _SIZE_AND_REJECTION[tiling]
        patch_um = size if patch_um is None else patch_um
        reject_blank = rejection if reject_blank is None else reject_blank
    tissue = TissueSettings(drop_pen=not keep_pen, fill_holes=not skip_holes)
    return engine.recipe(
        encoder,
        patch_um=patch_um,
        tissue=tissue if keep_pen or skip_holes else None,
        reject_blank=reject_blank,
        macenko=macenko,
        progress=progress,
    )


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options of `chosen_recipe` in place of a command's keyword-only `asked`.

    The command gets those that were given, as a dict. Typer has no groups of options.
    One that the command declares itself, such as an `encoder` that may be repeated, is left to it.
    """
    own = inspect.signature(command).parameters
    shared = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for parameter in inspect.signature(chosen_recipe).parameters.values()
        if parameter.name not in ("engine", "progress", *own)
    ]

    @functools.wraps(command)
    def gathering(**values: Any) -> None:
        asked = {
            option.name: value
            for option in shared
            if (value := values.pop(option.name)) is not option.default
        }
        command(asked=asked, **values)

    spread = [one for name in own for one in (shared if name == "asked" else [own[name]])]
    vars(gathering)["__signature__"] = inspect.Signature(spread)
    return gathering
