"""Taking a folder of other tools' features into a study, with or without the slides."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from core.errors import MorphoscopeError
from core.features.imported import read_receipt, write_imported
from core.features.placing import SIZE_TOLERANCE
from core.features.sources import (
    FEATURE_SUFFIXES,
    HDF5_SUFFIXES,
    Source,
    Unusable,
    holds_only_coordinates,
    open_source,
    patches_file,
)
from core.features.store import imported_path
from core.files import digest
from core.progress import QUIET, Progress
from core.recipe import IMPORTED, Recipe, check_patch_um
from core.slides.identity import SUFFIXES, spellings
from core.study.slides import MAX_TEXT, Slide, natural_order
from core.study.study import DATABASE, Study

T = TypeVar("T")

SURVEYED = 25
"""Files that vote on the dimension and patch size, so that an odd first one cannot set them."""


@dataclass(slots=True)
class Imported:
    recipe: Recipe | None = None
    patches: dict[str, int] = field(default_factory=dict)
    """By slide name."""
    failures: list[str] = field(default_factory=list)


def import_features(
    study: Study,
    folder: Path,
    encoder: str,
    *,
    patch_um: float | None = None,
    progress: Progress = QUIET,
) -> Imported:
    """A file that cannot be used fails alone; one that is known and unchanged is not read."""
    encoder = _check_name(study, encoder)
    check_patch_um(patch_um)
    progress.update("Looking for features")
    slides: dict[str, list[Slide]] = defaultdict(list)
    for slide in study.slides.all():
        slides[slide.name].append(slide)
    files: dict[str, list[Path]] = defaultdict(list)
    for path in _find(folder.expanduser().absolute()):
        bare = _slide_name(path)
        names = (*spellings(path.stem), *spellings(bare))
        files[next((name for name in names if name in slides), bare)].append(path)
    done, chosen = Imported(), {}
    for name in sorted(files, key=natural_order):
        try:
            chosen[name] = _choose(name, files[name], slides[name])
        except MorphoscopeError as error:
            done.failures.append(str(error))
    recipe = _recipe(study, encoder, patch_um, list(chosen.values()))
    with study.slides.unsynced():
        for place, (name, path) in enumerate(chosen.items()):
            progress.update("Importing features", place, len(chosen))
            try:
                known = slides[name][0] if slides[name] else None
                done.patches[name] = _import(study, name, known, path, recipe)
            except MorphoscopeError as error:
                done.failures.append(str(error))
                continue
            if done.recipe is None:
                done.recipe = recipe
                study.note_recipe(recipe)
    if done.recipe:
        _forget_unsized(study, recipe)
    return done


def _check_name(study: Study, encoder: str) -> str:
    encoder = encoder.strip()
    if not (0 < len(encoder) <= MAX_TEXT and encoder.isprintable()):
        raise MorphoscopeError(
            f"Give --encoder a name of at most {MAX_TEXT} letters for what made these features."
        )
    if any(held.encoder == encoder and not held.imported for held in study.recipes()):
        raise MorphoscopeError(
            f"This study has features of its own from {encoder}. Import these under another name."
        )
    return encoder


def _find(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise MorphoscopeError(f"{folder} is not a folder. Give the one that holds the features.")
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in FEATURE_SUFFIXES
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
        and not path.is_dir()
        and not (path.parent.name == "patches" and holds_only_coordinates(path))
    ]
    # A study may lie in the folder, and its own feature files are named by digests.
    studies = [database.parent / "features" for database in folder.rglob(DATABASE)]
    found = [path for path in found if not any(map(path.is_relative_to, studies))]
    if not found:
        raise MorphoscopeError(
            f"{folder} holds no feature files ({', '.join(FEATURE_SUFFIXES)}). "
            "Choose the folder that they are in."
        )
    return found


def _slide_name(path: Path) -> str:
    """Some tools keep the slide's extension in the name; any other dot is part of the name."""
    stem = Path(path.stem)
    stem = Path(stem.stem) if stem.suffix.lower() in SUFFIXES else stem
    return stem.stem if stem.suffix.lower() == ".ome" else stem.name


def _choose(name: str, files: list[Path], slides: list[Slide]) -> Path:
    files = [path for path in files if not path.parent.name.startswith("slide_features_")] or files
    files = [path for path in files if path.suffix.lower() in HDF5_SUFFIXES] or files
    if len(files) > 1:
        raise MorphoscopeError(
            f"Several files hold features of {name}: {', '.join(map(str, files))}. "
            "Choose a folder with one for each slide."
        )
    if len(slides) > 1:
        paths = ", ".join(slide.info.path for slide in slides if slide.image)
        raise Unusable(files[0], f"matches several slides named {name} ({paths}). Rename one.")
    return files[0]


def _recipe(study: Study, encoder: str, patch_um: float | None, files: Sequence[Path]) -> Recipe:
    """Depends on no slide, so the same files give the same recipe in any study."""
    held = [recipe for recipe in study.recipes() if recipe.encoder == encoder]
    alike = [recipe for recipe in held if patch_um is None or _agree(patch_um, recipe.patch_um)]
    if len(alike) == 1:
        return alike[0]
    kinds: list[tuple[int, float | None]] = []
    for path in files:
        with suppress(MorphoscopeError), open_source(path, patch_um) as source:
            kinds.append((source.dimensions, source.patch_um))
        if len(kinds) == SURVEYED:
            break
    dimensions = held[0].dimensions if held else _commonest([count for count, _ in kinds])
    stated_um = _commonest([um for count, um in kinds if um and count == dimensions])
    if patch_um is None or _agree(patch_um, stated_um):
        patch_um = stated_um
    return Recipe(encoder, IMPORTED, patch_um and float(patch_um), dimensions=dimensions)


def _commonest(values: list[T]) -> T | None:
    return Counter(values).most_common(1)[0][0] if values else None


def _agree(um: float, other_um: float | None) -> bool:
    return other_um is not None and abs(um / other_um - 1) <= SIZE_TOLERANCE


def _import(study: Study, name: str, slide: Slide | None, path: Path, recipe: Recipe) -> int:
    origin = _origin(path)
    receipt = read_receipt(imported_path(study, slide.id, recipe)) if slide else None
    if not (slide and receipt and receipt.origin == origin):
        with open_source(path, recipe.patch_um) as source:
            _require_kind(source, recipe)
            if slide is None:
                # A bad file must leave no slide behind.
                for _ in source.chunks():
                    pass
                slide = study.slides.record_imageless(name)
            receipt = write_imported(imported_path(study, slide.id, recipe), source, recipe, origin)
    stored = imported_path(study, slide.id, recipe)
    others = (read_receipt(other) for other in stored.parent.glob("*.h5") if other != stored)
    content = digest(sorted(one.content for one in (receipt, *others) if one))
    if content != slide.imported:
        study.slides.note_import(slide.id, content)
    return receipt.count


def _origin(path: Path) -> str:
    try:
        files = [(one, one.stat()) for one in (path, patches_file(path)) if one]
    except OSError as error:
        raise Unusable(path, f"cannot be read ({error.strerror}). Copy it again.") from error
    return digest([(str(one), it.st_size, it.st_mtime_ns, it.st_ctime_ns) for one, it in files])


def _require_kind(source: Source, recipe: Recipe) -> None:
    if source.dimensions != recipe.dimensions:
        raise Unusable(
            source.path,
            f"has {source.dimensions} features for each patch, but {recipe.encoder} has "
            f"{recipe.dimensions}. Import it under another --encoder name.",
        )
    if source.patch_um and not _agree(source.patch_um, recipe.patch_um):
        wanted = f"{recipe.patch_um:g} µm" if recipe.patch_um else "no stated size"
        raise Unusable(
            source.path,
            f"has patches of {source.patch_um:g} µm, but {recipe.encoder} has patches of {wanted}. "
            f"Import it with --patch-um {source.patch_um:g}, or under another --encoder name.",
        )


def _forget_unsized(study: Study, recipe: Recipe) -> None:
    """Features imported again with their size replace those without. Old models keep the files."""
    unsized = Recipe(recipe.encoder, IMPORTED, None, dimensions=recipe.dimensions)
    if unsized == recipe or unsized not in study.recipes():
        return
    had = [one for one in study.slides.all() if imported_path(study, one.id, unsized).exists()]
    if all(imported_path(study, slide.id, recipe).exists() for slide in had):
        study.forget_recipe(unsized)
