"""What a column's heading says about it."""

import re

from core.study.labels import fold

_ID = r"(id|ids|identifier|name|barcode|submitterid|code|no|nr|number)?"
_SLIDE = re.compile(rf"(slide|wsi|image|svs|scan|file)(file)?({_ID}|path)|path")
# In order of preference: one patient may have several cases.
_PATIENT = (
    re.compile(rf"(bcr)?(patient|pat|participant|subject|donor){_ID}|pid|mrn"),
    re.compile(rf"(cases?)?(case{_ID}|submitterid)"),
)
_OTHER_ID = re.compile(rf"(sample|specimen){_ID}|id|name|barcode")


def _letters(heading: str) -> str:
    return re.sub(r"[\W_]", "", fold(heading))


def names_slides(heading: str) -> bool:
    return bool(_SLIDE.fullmatch(_letters(heading)))


def names_patients(heading: str) -> int:
    """0 if it does not; higher for a surer name."""
    letters = _letters(heading)
    rank = next((4 - 2 * n for n, name in enumerate(_PATIENT) if name.fullmatch(letters)), 0)
    # Namesakes are different patients, so any code beats a name.
    return 1 if rank and letters.endswith("name") else rank


def names_ids(heading: str) -> bool:
    other = _OTHER_ID.fullmatch(_letters(heading))
    return bool(other or names_slides(heading) or names_patients(heading))


def names_stain(heading: str) -> bool:
    return _letters(heading) in {"stain", "staintype", "stainname"}
