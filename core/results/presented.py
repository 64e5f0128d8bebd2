"""Models and stored results as an audience may see them.

Their class names, notes and conditions quote label tables, and so may quote a patient's id.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

from core.results.findings import Findings
from core.results.identifiers import identifier_remover
from core.results.models import Model, Models
from core.study.study import Study


class PresentedModels(Models):
    def __init__(self, models: Models, study: Study) -> None:
        super().__init__(models.folder)
        self._study = study

    def all(self) -> tuple[list[Model], list[str]]:
        (models, failures), remove = super().all(), identifier_remover(self._study)
        return [_presented(model, remove) for model in models], failures

    def find(self, reference: str) -> Model:
        return _presented(super().find(reference), identifier_remover(self._study))


def presented_findings(study: Study, findings: Findings) -> Findings:
    return _cleaned(findings, identifier_remover(study))


@lru_cache(maxsize=256)
def _presented(model: Model, remove: Callable[[str], str]) -> Model:
    return replace(model, card=model.card | {"training": _cleaned(model.training, remove)})


def _cleaned(value: Any, remove: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return remove(value)
    if isinstance(value, list | tuple):
        return [_cleaned(one, remove) for one in value]
    if isinstance(value, dict):
        return {remove(key): _cleaned(one, remove) for key, one in value.items()}
    if names := getattr(value, "__dataclass_fields__", None):
        texts = (name for name in names if name != "jpeg")
        return replace(value, **{name: _cleaned(getattr(value, name), remove) for name in texts})
    return value
