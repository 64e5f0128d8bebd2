"""What `model.json` must hold. It may be a stranger's, so whatever is used from it is checked.

Unchecked, an id could name a folder outside the study, and an object in the place of a text would
be drawn by Dash as a component. Other keys are allowed and never read.
"""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from core.prototypes.settings import MAX_PROTOTYPES
from core.recipe import PATCH_UM_RANGE, Recipe

Id = Annotated[str, Field(pattern=r"^[0-9A-Za-z]{1,64}$")]
Curve = tuple[list[float], list[float]]
Percentiles = Annotated[list[float], Field(min_length=101, max_length=101)]


class _Part(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False)


class _Counts(_Part, extra="forbid"):
    positive: int
    negative: int


class _Series(_Part):
    positive: list[float]
    negative: list[float]


class _Confusion(_Part):
    tp: int
    fp: int
    fn: int
    tn: int


class _Scales(_Part, extra="forbid"):
    evidence: Percentiles
    attention: Percentiles | None = None


class _Fold(_Part):
    size: int
    auc: float | None
    heads: list[str]
    roc: Curve | None


class _Evaluation(_Part):
    auc: float
    auc_interval: tuple[float, float]
    sensitivity: float
    specificity: float
    balanced_accuracy: float
    f1: float
    confusion: _Confusion
    roc: Curve
    folds: list[_Fold]
    head_aucs: dict[str, float | None]
    unfamiliar: int
    histograms: _Series
    mean_shares: _Series
    share_d: list[float]
    evidence_d: list[float]


class _Training(_Part):
    target: str
    positive: str
    negative: str
    group_by: str | None
    per_slide: bool
    unit: Literal["patient", "slide"]
    patients: int
    counts: _Counts
    notes: list[str]
    screened: bool
    artefacts_left_out: list[int]
    heads: list[str]
    threshold: float
    scales: _Scales
    evaluation: _Evaluation
    seen: list[str]


class _Discovery(_Part):
    id: Id
    seen: list[str]


class Card(_Part):
    format: int
    created: str
    recipe: Recipe
    weights_sha256: Id
    shares: list[float] = Field(min_length=1, max_length=MAX_PROTOTYPES)
    discovery: _Discovery
    synthetic: bool = False
    training: _Training | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        low, high = PATCH_UM_RANGE
        if not (self.recipe.imported or low <= (self.recipe.patch_um or 0) <= high):
            raise ValueError(f"a patch must be of {low:g}–{high:g} µm")
        if found := self.training and self.training.evaluation:
            if "synthetic" not in self.model_fields_set:
                raise ValueError("it does not say whether it is synthetic")
            means = found.mean_shares
            series = means.positive, means.negative, found.share_d, found.evidence_d
            if any(len(one) != len(self.shares) for one in series):
                raise ValueError("its figures are not one for each prototype")
        return self
