"""Which slide or patient an id in a table means."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import TypeVar

from core.slides.identity import SUFFIXES
from core.study.labels import fold, is_missing
from core.study.slides import Slide

T = TypeVar("T")

_EXTENSIONS = tuple(SUFFIXES | {".ome", ".h5", ".hdf5", ".pt", ".pth", ".npy", ".npz"})
_BARCODE = re.compile(r"TCGA-[A-Z0-9]{2}-[A-Z0-9]{4}(?![A-Z0-9])", re.IGNORECASE)
# A sample, its vial, and a slide without the UUID that GDC appends.
_SAMPLE = re.compile(r"((tcga-\w\w-\w{4}-\d\d)[a-z]?)(?:-\w\w-[a-z0-9]+)?")


def barcode_patient(text: str) -> str | None:
    found = _BARCODE.match(text)
    return found[0].upper() if found else None


def patient_id(cell: str) -> str:
    """Empty for a placeholder such as `unknown`. `NA` is an id: it may be someone's initials."""
    if is_missing(cell) and not (len(cell) == 2 and cell.isalpha()):
        return ""
    return barcode_patient(cell) or (cell if cell.strip("-–—") else "")


def grouped(items: Iterable[T], key: Callable[[T], str]) -> dict[str, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def match_patients(ids: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Id -> its known spelling. Case is ignored only where each side has one such spelling."""
    alike = grouped(known, fold)
    found = {}
    for key, spellings in grouped(set(ids), fold).items():
        candidates = alike.get(key, [])
        if len(spellings) == len(candidates) == 1:
            found[spellings[0]] = candidates[0]
        else:
            found |= {each: each for each in spellings if each in candidates}
    return found


def _forms(text: str) -> list[str]:
    """As written, then without its folder, then without each known extension."""
    forms = [text, text.replace("\\", "/").rpartition("/")[2]]
    while forms[-1].lower().endswith(_EXTENSIONS):
        forms.append(forms[-1].rpartition(".")[0])
    return forms


def _stem(text: str) -> str:
    return _forms(text)[-1]


class SlideIndex:
    def __init__(self, slides: Sequence[Slide]) -> None:
        self._exact = {slide.id: [slide] for slide in slides}
        self._exact |= grouped(slides, lambda slide: _stem(slide.name))
        self._exact |= grouped(slides, lambda slide: slide.name)
        self._folded = grouped(slides, lambda slide: fold(_stem(slide.name)))
        self._samples: dict[str, list[Slide]] = defaultdict(list)
        for slide in slides:
            if found := _SAMPLE.match(slide.name.lower()):
                for barcode in {found[0], found[1], found[2]}:
                    self._samples[barcode].append(slide)

    def match(self, cells: Iterable[str], *, samples: bool = True) -> dict[str, list[Slide]]:
        """Cell -> its slide, or all the slides of a TCGA barcode. An ambiguous cell has none.

        Without `samples`, a barcode must name a slide and not only its sample.
        """
        found: dict[str, list[Slide]] = {}
        rest = defaultdict(list)
        for cell in set(cells) - {""}:
            forms = _forms(cell)
            named = next(filter(None, map(self._exact.get, forms)), None)
            if named is None:
                rest[fold(forms[-1])].append(cell)
            elif len(chosen := _at_path(cell, named)) == 1:
                found[cell] = chosen
        taken = {slide.id for [slide] in found.values()}
        for key, spellings in rest.items():
            if alike := self._folded.get(key):
                alone = len(alike) == len({*map(_stem, spellings)}) == 1
                if alone and alike[0].id not in taken:
                    found |= dict.fromkeys(spellings, alike)
            elif key in self._samples and (samples or key.count("-") > 3):
                found |= dict.fromkeys(spellings, self._samples[key])
        return found


def _at_path(cell: str, namesakes: list[Slide]) -> list[Slide]:
    """Those that the cell's folder or extension fits."""
    if len(namesakes) == 1:
        return namesakes
    end = "/" + cell.replace("\\", "/").removeprefix("./").lstrip("/")
    paths = [(s, "/" + s.image.path.replace("\\", "/")) for s in namesakes if s.image]
    with_extension = [slide for slide, path in paths if path.endswith(end)]
    folder = end.rpartition("/")[0]
    in_folder = [s for s, path in paths if folder and path.rpartition("/")[0].endswith(folder)]
    return with_extension or in_folder
