"""Stain names as people type them."""

import re

HE = "H&E"

_HE_SPELLING = re.compile(r"h(and|e|n)?e|ha?ematoxylin(and)?eosin")
_OTHER_STAIN = re.compile(
    r"(?<![a-z])(ihc|dab|er|pr|pgr|her-?2|ki-?67|mib-?1|p(?:16|40|53|63)|cd\d{1,3}|ck\d{1,2}|panck"
    r"|egfr|gfap|idh-?1|atrx|olig-?2|s-?100|sma|ttf-?1|pd-?l1|sox-?\d+|neun|chromogranin"
    r"|synaptophysin|vimentin|desmin|pas|trichrome|reticulin|giemsa)(?![a-z0-9])",
    re.IGNORECASE,
)


def tidy_stain(text: str) -> str | None:
    """One spelling for H&E; any other name is kept as typed."""
    letters = re.sub(r"[\W_]", "", text.casefold())
    return HE if _HE_SPELLING.fullmatch(letters) else text.strip() or None


def stain_in_name(slide_name: str) -> str | None:
    """Another stain that a file name hints at. It is only ever offered, never recorded unasked."""
    if any(tidy_stain(word) == HE for word in re.split(r"[\s_.-]", slide_name)):
        return None
    found = _OTHER_STAIN.findall(slide_name)
    named = [word for word in found if word.casefold() not in ("ihc", "dab")] or found
    return named[-1] if named else None
