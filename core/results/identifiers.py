"""Taking a study's slide names and patient ids out of text that others will see."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

from core.study.descriptions import Description
from core.study.study import Study

# Shorter ones, such as 7 or 2024, are more likely to be numbers of another meaning.
MIN_IDENTIFIER = 5
WITHHELD = "[id]"


def identifier_remover(study: Study) -> Callable[[str], str]:
    query = """SELECT json_group_array(name), json_group_array(patient) FROM
               (SELECT name, patient FROM slides
                UNION ALL SELECT name, patient FROM former_slides)"""
    return _remover(*study.database.run(query)[0])


def without_identifiers(study: Study, written: dict[int, Description]) -> dict[int, Description]:
    remove = identifier_remover(study)
    return {
        index: replace(one, name=remove(one.name), description=remove(one.description), rivals=())
        for index, one in written.items()
    }


# A page that is being presented asks twice a second.
@lru_cache(maxsize=2)
def _remover(names: str, patients: str) -> Callable[[str], str]:
    # A slide named by plain words, such as “necrosis”, identifies nobody.
    found = {name for name in json.loads(names) if not name.replace(" ", "").isalpha()}
    found |= set(filter(None, json.loads(patients)))
    lowered = (one.lower() for one in found if len(one) >= MIN_IDENTIFIER)
    identifiers = sorted(lowered, key=len, reverse=True)

    @lru_cache(maxsize=1024)
    def remove(text: str) -> str:
        searched = text.lower()
        for identifier in (one for one in identifiers if one in searched):
            whole = rf"(?<![a-z0-9]){re.escape(identifier)}(?![a-z0-9])"
            text = re.sub(whole, WITHHELD, text, flags=re.IGNORECASE)
        return text

    return remove
