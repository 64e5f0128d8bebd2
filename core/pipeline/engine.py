"""What every step needs: the study, the slide decoders, the device and one loaded encoder."""

import os
from collections.abc import Hashable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from core.encoders.int8.compiled import IS_X86, Compiled
from core.encoders.registry import canonical, default_encoder, resolve, spec_of
from core.encoders.weights import Weights, fetch
from core.errors import EncoderError, MorphoscopeError
from core.pipeline.ahead import Ahead
from core.progress import QUIET, Progress
from core.recipe import MACENKO, SCANNER, Recipe, TissueSettings, check_patch_um
from core.slides.decoders import Decoders
from core.study.encoders import recipe_name, remember, require_source
from core.study.study import Study

if TYPE_CHECKING:
    from core.encoders.int8.runtime import ByteEncoder
    from core.encoders.runtime import Encoder


class Engine:
    """Importing torch takes seconds, so it waits until a step has something to compute."""

    def __init__(
        self,
        study: Study,
        *,
        download: bool,
        readers: int | None = None,
        runtimes: Path | None = None,
    ) -> None:
        self.study = study
        self.runtimes = runtimes
        """The models folder, which keeps compiled encoders. Without one, none is compiled."""
        self.download = download
        """Whether somebody asked for this work in a way that covers downloading its encoder."""
        self.readers = min(8, max(1, (os.cpu_count() or 1) // 2)) if readers is None else readers
        self.decoders = Decoders(self.readers)
        self.ahead = Ahead(study, self.decoders, depth=self.readers // 2)
        self._loaded: dict[Hashable, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.decoders.close()

    @cached_property
    def device(self) -> str:
        from core.encoders.device import best_device

        return best_device()

    def compiled(self, recipe: Recipe) -> Compiled | None:
        """Where the 8-bit form of the recipe's encoder belongs, if this machine could use one."""
        if self.runtimes and IS_X86 and self.device == "cpu":
            return Compiled.of(self.runtimes, recipe)
        return None

    def encoder(
        self, recipe: Recipe, *, exact: bool = False, progress: Progress = QUIET
    ) -> "Encoder | ByteEncoder":
        """The fastest that is faithful."""
        require_source(self.study, recipe)
        if exact or not ((compiled := self.compiled(recipe)) and compiled.faithful):
            return self.torch_encoder(recipe, exact=exact, progress=progress)
        if compiled not in self._loaded:
            progress.update("Loading the encoder")
            from core.encoders.int8.runtime import ByteEncoder

            self._loaded.clear()
            self._loaded[compiled] = ByteEncoder(compiled)
        return self._loaded[compiled]

    def weights(self, recipe: Recipe, progress: Progress = QUIET) -> Weights:
        source = require_source(self.study, recipe)
        return fetch(source, revision=recipe.revision, download=self.download, progress=progress)

    def allow(self, recipe: Recipe, given: str, progress: Progress = QUIET) -> None:
        """Takes the user's word for a model's encoder: its hub id, or where its files are."""
        if recipe.local:
            spec, own = spec_of(recipe.encoder), resolve(given)
            if own.path:
                source = f"{spec.name}={own.path}" if spec else str(own.path)
                fetch(source, revision=recipe.revision, download=False, progress=progress)
                return remember(self.study, recipe, source)
        elif recipe.encoder == (given if recipe.imported else canonical(given)):
            return remember(self.study, recipe, recipe.encoder)
        wanted = "the path of those files" if recipe.local else "that name, or none"
        raise MorphoscopeError(
            f"This model uses {recipe.encoder_title[:200]}, not {given}. Give --encoder {wanted}."
        )

    def torch_encoder(self, recipe: Recipe, *, exact: bool, progress: Progress) -> "Encoder":
        # Only CUDA has a lower precision in torch.
        key = (recipe.encoder, recipe.revision, exact and self.device == "cuda")
        if key not in self._loaded:
            weights = self.weights(recipe, progress)
            progress.update("Loading the encoder")
            from core.encoders.runtime import Encoder

            self._loaded.clear()
            self._loaded[key] = Encoder(weights, device=self.device, exact=exact)
        return self._loaded[key]

    def recipe(
        self,
        encoder: str | None = None,
        *,
        patch_um: float | None = None,
        tissue: TissueSettings | None = None,
        reject_blank: bool | None = None,
        macenko: bool | None = None,
        progress: Progress = QUIET,
    ) -> Recipe:
        """Fills in what was not given from the features that the study holds, else the defaults.

        `encoder` counts as named by the user, so it must never come unchecked from a model.
        """
        check_patch_um(patch_um)
        held = self.study.recipes()
        if encoder is None:
            encoders = list(dict.fromkeys(recipe.encoder for recipe in held))
            if len(encoders) > 1:
                raise MorphoscopeError(
                    f"This study holds features from {' and '.join(encoders)}. "
                    "Choose one with --encoder."
                )
            encoder = encoders[0] if encoders else default_encoder(self.device)
        if imported := [one for one in held if one.imported and one.encoder == encoder.strip()]:
            return _choose_imported(imported, patch_um, recut=any((tissue, reject_blank, macenko)))
        if own := [one for one in held if one.local and one.encoder == encoder]:
            encoder = require_source(self.study, own[-1])
        try:
            source = canonical(encoder)
        except EncoderError as error:
            if names := ", ".join(dict.fromkeys(one.encoder for one in held if one.imported)):
                raise EncoderError(f"{error} This study has imported features: {names}.") from error
            raise
        revision = fetch(source, download=self.download, progress=progress).revision
        encoder = recipe_name(self.study, source, revision)
        held = [recipe for recipe in held if recipe.encoder == encoder and not recipe.imported]
        usual = held[0] if len(held) == 1 else Recipe(encoder, "")
        remember(self.study, Recipe(encoder, revision), source)
        return Recipe(
            encoder=encoder,
            revision=revision,
            patch_um=float(patch_um) if patch_um else usual.patch_um,
            tissue=tissue or usual.tissue,
            colour=usual.colour if macenko is None else MACENKO if macenko else SCANNER,
            reject_blank=usual.reject_blank if reject_blank is None else reject_blank,
        )


def _choose_imported(held: list[Recipe], patch_um: float | None, *, recut: bool) -> Recipe:
    matching = [recipe for recipe in held if patch_um in (None, recipe.patch_um)]
    titles = "; ".join(recipe.title for recipe in held)
    if recut or not matching:
        raise MorphoscopeError(
            f"Imported features ({titles}) cannot be cut or filtered again. Leave out the patch "
            "options, or choose an encoder from `morphoscope encoders`."
        )
    if len(matching) > 1:
        raise MorphoscopeError(
            f"This study holds several imports of that name ({titles}). "
            "Choose one with --patch-um, or import it under a name of its own."
        )
    return matching[0]
