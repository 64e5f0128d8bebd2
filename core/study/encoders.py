"""Which encoders a study may use, and where their files are.

A recipe may be a stranger's, so its word alone downloads nothing, and it never holds a path.
"""

from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

from core.encoders.registry import is_hub_id, is_listed, resolve, spec_of
from core.errors import EncoderError, EncoderNotDownloaded
from core.files import digest
from core.recipe import LOCAL, Recipe
from core.study.study import Study


def known_source(study: Study, recipe: Recipe) -> str | None:
    """What `fetch` takes, if it is listed, or was named in this study or by this user."""
    if recipe.imported or is_listed(recipe.encoder):
        return recipe.encoder
    with suppress(OSError, ValueError):
        key = _key(recipe)
        return study.setting(f"encoder {key}") or _users_note(key).read_text("utf-8")
    return None


def require_source(study: Study, recipe: Recipe) -> str:
    if source := known_source(study, recipe):
        return source
    if is_hub_id(name := recipe.encoder):
        # With this error, the page offers the owner its Download button.
        raise EncoderNotDownloaded(
            f"This needs the encoder {name} from Hugging Face, which is not one of `morphoscope "
            "encoders`, and which you have not named before. If you trust the model's maker, press "
            f"Download beside a slide, or run `morphoscope predict MODEL --encoder {name}` once."
        )
    raise EncoderError(
        f"This needs the files of the encoder {recipe.encoder_title[:200]}, which you have not "
        "named before. Get them from the model's maker, and run `morphoscope predict MODEL "
        "--encoder PATH` once."
    )


def remember(study: Study, recipe: Recipe, source: str) -> None:
    """In the study, for a cluster's workers too, and for this user's other studies."""
    if recipe.imported or is_listed(recipe.encoder):
        return
    if study.setting(name := f"encoder {(key := _key(recipe))}") != source:
        study.set(name, source)
    with suppress(OSError):
        _users_note(key).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        _users_note(key).write_text(source, "utf-8")


def recipe_name(study: Study, name: str, revision: str) -> str:
    """Files that have moved keep the name under which the study holds their features."""
    source = resolve(name)
    if not source.path:
        return source.name
    alias = f"{source.spec.name}=" if source.spec else ""
    fresh = Recipe(f"{alias}{LOCAL}{source.path.name}", revision)
    return next((one for one in study.recipes() if _key(one) == _key(fresh)), fresh).encoder


def adopt_recipe(study: Study, recipe: Recipe) -> None:
    """Of features that were found here, as when copied in."""
    if not (recipe.imported or recipe in study.recipes()) and known_source(study, recipe):
        study.note_recipe(recipe)


def _key(recipe: Recipe) -> str:
    if not recipe.local:
        return digest(recipe.encoder)
    spec = spec_of(recipe.encoder)
    return digest(spec and spec.name, recipe.revision)


def _users_note(key: str) -> Path:
    return user_cache_path("morphoscope") / "encoders" / key
