"""A seeded synthetic cohort whose tissue types and biomarker are known.

The biomarker is planted and means nothing: positive cases have more pleomorphic tumour.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from core.demo.layout import Layout, Tissue, biopsy, majority, resection
from core.demo.staining import scanned, stain_batch
from core.demo.svs import write_svs
from core.demo.tissue import draw_tissue

TISSUE_TYPES = tuple(tissue.name.lower().replace("_", " ") for tissue in Tissue)
PATIENTS = 16
MPP = 0.5

_HOSTS = (Tissue.STROMA, Tissue.LYMPHOID, Tissue.NECROSIS, Tissue.FAT)


@dataclass(frozen=True, slots=True)
class Case:
    name: str
    patient: str
    positive: bool
    seed: int
    shares: tuple[tuple[Tissue, float], ...] | None
    """A biopsy's types from end to end. None is the large resection, which has every type."""


def cohort(seed: int = 0) -> list[Case]:
    """One resection and then biopsies, a slide per patient. Half of the patients are positive."""
    rng = np.random.default_rng(seed)
    half = PATIENTS // 2
    # The two groups overlap a little, so that no classifier can be perfect.
    positives = [(True, share) for share in np.linspace(0.24, 0.62, half - 1)]
    negatives = [(False, share) for share in [0.3] + [0.0] * (half - 1)]
    # Dealing the hosts out in turn keeps each as common in one group as in the other.
    biopsies = [
        (positive, _shares(rng, float(pleomorphic), _HOSTS[index % len(_HOSTS)]))
        for index, (positive, pleomorphic) in enumerate(positives + negatives)
    ]
    plans = [(True, None), *(biopsies[index] for index in rng.permutation(len(biopsies)))]
    seeds = [int(rng.integers(2**32)) for _ in plans]
    # The hosts also take turns in the list, so that the first few slides show plenty of each type.
    hosts = [shares and shares[-1][0] for _, shares in plans]
    order = sorted(range(PATIENTS), key=lambda index: hosts[:index].count(hosts[index]))
    return [
        Case(f"synthetic-{n:02}", f"SYN-{n:02}", plans[index][0], seeds[index], plans[index][1])
        for n, index in enumerate(order, start=1)
    ]


def _shares(rng: Generator, pleomorphic: float, host: Tissue) -> tuple[tuple[Tissue, float], ...]:
    """Few and large regions, so that most patches hold a single type."""
    host_share = rng.uniform(0.35, 0.55)
    glandular = 1 - pleomorphic - host_share
    if glandular < 0.18:
        return (Tissue.PLEOMORPHIC_TUMOUR, pleomorphic), (host, 1 - pleomorphic)
    shares = (
        (Tissue.PLEOMORPHIC_TUMOUR, pleomorphic),
        (Tissue.GLANDULAR_TUMOUR, glandular),
        (host, host_share),
    )
    return tuple(entry for entry in shares if entry[1] > 0)


def case_layout(case: Case) -> Layout:
    rng = np.random.default_rng([case.seed, 0])
    return resection(rng) if case.shares is None else biopsy(rng, case.shares)


def drawing_rng(case: Case) -> Generator:
    """Every section of a case is drawn from this, so that their glands and vessels correspond."""
    return np.random.default_rng([case.seed, 1])


def write_case(case: Case, folder: Path) -> Path:
    """Renders the case's H&E slide into `folder`."""
    rng = drawing_rng(case)
    rgb = scanned(draw_tissue(case_layout(case), rng), stain_batch(rng))
    path = folder / f"{case.name}.svs"
    write_svs(path, rgb, mpp=MPP)
    return path


def planted_types(case: Case, xy: NDArray[np.integer], side_px: int) -> NDArray[np.int64]:
    """Each patch's commonest type, as an index of `TISSUE_TYPES`; -1 for bare glass.

    `xy` [n, 2] holds the level-0 top left corners.
    """
    return majority(case_layout(case), xy, side_px)
