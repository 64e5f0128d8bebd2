"""A section's stain at each patch of an H&E's map: its file, and how it relates to the map."""

import json
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from core.files import publishing, require_format
from core.ihc.correlation import Correlation, spearman
from core.ihc.scoring import THRESHOLDS, Chromogen, Scoring, scoring_of
from core.ihc.transform import Verdict, read_registration, registration_version
from core.results.maps import SlideMap
from core.results.models import Model
from core.study.jobs import Request
from core.study.pairs import sections_of
from core.study.slides import Slide
from core.study.study import Study

FORMAT = 1


@dataclass(frozen=True, slots=True, eq=False)
class Stain:
    """Both arrays have the map's rows, and NaN where nothing could be measured."""

    shares: np.ndarray
    """float32 [patches, chromogens, thresholds]: the positive part of the section's tissue."""
    nuclei: np.ndarray
    """float32 [patches]: the part of the H&E's tissue that is nuclei."""

    def share(self, scoring: Scoring) -> np.ndarray:
        chromogen = list(Chromogen).index(scoring.chromogen)
        return self.shares[:, chromogen, THRESHOLDS.index(scoring.threshold)]


class StainFile:
    """Holds to the alignment that the pair had when this was made."""

    def __init__(self, study: Study, model: Model, he: Slide, section: Slide) -> None:
        self.path = study.folder / "results" / model.id / f"{he.result_key}-{section.key}.stain"
        self.alignment = registration_version(study, he, section)
        keys = [he.result_key, section.key, self.alignment]
        arguments = {"model": str(model.folder), "section": section.id, "keys": keys}
        self.request = Request("concordance", arguments, he.id, model.id)

    def write(self, stain: Stain) -> None:
        summary = {
            "alignment": self.alignment,
            "chromogens": list(Chromogen),
            "thresholds": THRESHOLDS,
        }
        metadata = {"format": str(FORMAT), "summary": json.dumps(summary)}
        with publishing(self.path) as draft:
            arrays = {"shares": stain.shares, "nuclei": stain.nuclei}
            draft.write_bytes(safetensors.numpy.save(arrays, metadata))

    def read(self) -> Stain | None:
        """None if it is missing, damaged, or from another alignment."""
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                metadata = file.metadata()
                require_format(self.path, found=int(metadata["format"]), known=FORMAT)
                if json.loads(metadata["summary"])["alignment"] != self.alignment:
                    return None
                return Stain(file.get_tensor("shares"), file.get_tensor("nuclei"))
        except (FileNotFoundError, safetensors.SafetensorError):
            return None


@dataclass(frozen=True, slots=True)
class Relation:
    measure: str | int
    """attention, prediction, nuclei, or a prototype's index."""
    plain: Correlation | None
    adjusted: Correlation | None
    """For nuclear density."""


@dataclass(frozen=True, slots=True)
class Concordance:
    matched: int
    positive: float | None
    """The mean share over the matched patches."""
    relations: list[Relation]


def relate(slide_map: SlideMap, stain: Stain, scoring: Scoring) -> Concordance:
    arrays, share = slide_map.arrays, stain.share(scoring)
    cells = arrays["xy"].astype(np.int64) // slide_map.summary["side_px"]
    measures: dict[str | int, np.ndarray] = {
        name: arrays[name] for name in ("attention", "prediction") if name in arrays
    }
    for index in range(len(slide_map.summary["shares"])):
        measures[index] = arrays["prototype"] == index
    relations = [
        Relation(name, spearman(share, one, cells), spearman(share, one, cells, given=stain.nuclei))
        for name, one in measures.items()
    ]
    relations.append(Relation("nuclei", spearman(share, stain.nuclei, cells), None))
    matched = int(np.isfinite(share).sum())
    return Concordance(matched, float(np.nanmean(share)) if matched else None, relations)


@dataclass(frozen=True, slots=True)
class Matched:
    """What is stored about one of an H&E's sections."""

    section: Slide
    scoring: Scoring
    verdict: Verdict | None
    """None until it is aligned."""
    stain: Stain | None
    doubtful: int
    """Fragments whose alignment should be checked."""


def matched_sections(study: Study, model: Model, he: Slide) -> list[Matched]:
    found = []
    for section in sections_of(study, he):
        registration = read_registration(study, he, section)
        verdict = registration.verdict if registration else None
        stain = StainFile(study, model, he, section).read() if verdict and verdict.usable else None
        doubtful = registration.verdicts.count(Verdict.check) if registration else 0
        found.append(Matched(section, scoring_of(study, section), verdict, stain, doubtful))
    return found
