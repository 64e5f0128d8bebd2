"""What `extract` and `predict` do to one slide, in this process or on a cluster's worker."""

from collections.abc import Callable
from typing import Any

from core.pipeline.analyse import analyse
from core.pipeline.engine import Engine
from core.pipeline.extract import extract
from core.progress import Progress
from core.recipe import Recipe
from core.results.models import Model
from core.study.slides import Slide

Job = Callable[[Engine, Slide, Progress], dict[str, Any]]


def extraction(
    engine: Engine, slide: Slide, progress: Progress, *, recipe: Recipe, exact: bool
) -> dict[str, Any]:
    done = extract(engine, slide, recipe, exact=exact, progress=progress)
    layout = done.features.layout(engine.decoders)
    return {
        "patches": done.features.count,
        "encoded": done.encoded,
        "unreadable": len(layout.unreadable_xy),
        "precision": done.features.precision,
        "path": str(done.features.path),
        "warnings": layout.warnings,
    }


def prediction(engine: Engine, slide: Slide, progress: Progress, *, model: Model) -> dict[str, Any]:
    return analyse(engine, slide, model, progress=progress).summary
