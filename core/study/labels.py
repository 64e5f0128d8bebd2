"""What label tables say about a study's slides and patients."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Literal

from core.errors import MorphoscopeError
from core.study.database import Database

Kind = Literal["slide", "patient"]
Classes = tuple[str, ...]
"""Empty for a missing label; more than one where rows disagree."""

# Parts the values of a subject that has several rows. It is white space, which cells lose.
_SEPARATOR = "\x1f"
_MISSING = re.compile(
    r"|n[./]? ?[ad]|na[nt]|null|unk|unknown|missing|pending|tbd|indeterminate|equivocal"
    r"|inconclusive|undetermined|unspecified|discrepancy|untested|unavailable|\?+|\.|-{2,}"
    r"|no (data|result|value( given)?)|(un|non.?)(evaluable|interpretable)"
    r"|cannot be (assessed|determined)"
    r"|(performed but )?not ?(available|applicable|assessed|assessable|determined|done|evaluated"
    r"|evaluable|known|performed|recorded|reported|specified|tested)"
    r"|#(n/a|nv|na|value!|ref!|div/0!|name\?|num!|null!)"
)
_DASHES = str.maketrans("‐−–—", "----")  # noqa: RUF001
# Elsewhere, these can be no tumour, the neural subtype or a non-responder.
_MISSING_BESIDE_OPPOSITES = ("none", "nt", "ne", "nr", "nk")
_OPPOSITES = (
    *({"positive", "negative"}, {"pos", "neg"}, {"+", "-"}),
    *({"yes", "no"}, {"true", "false"}, {"1", "0"}),
)


def fold(text: str) -> str:
    """Ignores case, runs of spaces, and how Unicode composes a letter."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def class_key(text: str) -> str:
    """Equal for `Pos`, `pos.` and ` POS `, and for `1` and `1.0`.

    It never parses a number: `02` and `2`, or `1.1` and `1.10`, may be different sites.
    """
    key = re.sub(r"(?<=[a-z])\.$", "", fold(text).translate(_DASHES))
    whole = re.fullmatch(r"(-?[0-9]+)[.,]00?", key)
    return whole[1] if whole else key


def column_key(name: str) -> str:
    return re.sub(r"[ _]", "", fold(name))


def is_missing(text: str) -> bool:
    """Whether this stands for no value in any column."""
    return bool(_MISSING.fullmatch(class_key(text).replace("_", " ").strip("[]<>()' ")))


def _classes(stored: Iterable[str]) -> dict[str, Classes]:
    """What each stored value of one column means, which can depend on the others."""
    values = Counter(stored)
    uses: Counter[str] = Counter()
    for value, count in values.items():
        for text in value.split(_SEPARATOR):
            uses[text] += count
    keys = {text: class_key(text) for text in uses if not is_missing(text)}
    spelling: dict[str, str] = {}
    for text in sorted(keys, key=lambda text: (-uses[text], len(text), text.isupper(), text)):
        spelling.setdefault(keys[text], text)
    if any(pair <= spelling.keys() for pair in _OPPOSITES):
        for key in _MISSING_BESIDE_OPPOSITES:
            spelling.pop(key, None)
    # `NP` is "not performed", except as the opposite of `P`.
    if "p" not in spelling or "n" in spelling:
        spelling.pop("np", None)
    if not any("+" in key for key in spelling):
        spelling.pop("-", None)
    named = {text: spelling[key] for text, key in keys.items() if key in spelling}
    return {
        value: tuple({named[text] for text in value.split(_SEPARATOR) if text in named})
        for value in values
    }


class Labels:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._counted: tuple[object, dict[str, dict[str, int]]] = (None, {})

    def columns(self) -> dict[str, dict[str, int]]:
        """For each column, how many slides each class has, the largest first."""
        version = self._database.run("SELECT value FROM settings WHERE name = 'labels_version'")
        patients = self._patients()
        state = ([row["value"] for row in version], patients)
        if state != self._counted[0]:
            counts = {}
            for name in self._names():
                if found := self._read(name, patients):
                    classes = Counter(each[0] for each in found.values() if len(each) == 1)
                    counts[name] = dict(classes.most_common())
            self._counted = (state, counts)
        return {name: dict(classes) for name, classes in self._counted[1].items()}

    def find_column(self, name: str) -> str:
        names = {column_key(stored): stored for stored in self._names()}
        key = column_key(name)
        if key in names:
            return names[key]
        if not names:
            raise MorphoscopeError(
                f"This study has no labels, so no column {name}. "
                "Join a table with `morphoscope labels TABLE`."
            )
        near = get_close_matches(key, names) + sorted((k for k in names if key in k), key=len)
        choices = ", ".join([names[other] for other in dict.fromkeys(near or names)][:10])
        raise MorphoscopeError(
            f"This study's labels have no column {name}. "
            f"{'The nearest are' if near else 'Its columns include'}: {choices}."
        )

    def of(self, column: str) -> dict[str, str]:
        """Each slide's class, by its id. Missing and contradictory labels are absent."""
        found = self._read(self.find_column(column), self._patients())
        return {slide_id: each[0] for slide_id, each in found.items() if len(each) == 1}

    def contradicted(self, column: str) -> list[str]:
        """The ids of the slides whose rows disagree in this column."""
        found = self._read(self.find_column(column), self._patients())
        return [slide_id for slide_id, each in found.items() if len(each) > 1]

    def disputes(self) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
        """By column: slides whose rows disagree, and slides that differ from their patient."""
        query = """SELECT name FROM labels GROUP BY name
                   HAVING max(instr(value, ?)) OR min(kind) != max(kind) ORDER BY min(rowid)"""
        patients = self._patients()
        contradicted, overriding = {}, {}
        for [name] in self._database.run(query, _SEPARATOR):
            found = self._read(name, patients)
            inherited = self._read(name, patients, own=False)
            if ids := [slide for slide, each in found.items() if len(each) > 1]:
                contradicted[name] = ids
            if ids := [s for s, each in inherited.items() if len(each) == 1 and each != found[s]]:
                overriding[name] = ids
        return contradicted, overriding

    def labelled_patients(self) -> set[str]:
        """Includes those who have no slide yet."""
        query = "SELECT DISTINCT subject FROM labels WHERE kind = 'patient'"
        return {row["subject"] for row in self._database.run(query)}

    def record(self, kind: Kind, columns: Mapping[str, Mapping[str, list[str]]]) -> None:
        """Replaces values, given as column -> subject -> its cells. Call it in a transaction."""
        stored = {column_key(name): name for name in self._names()}
        for name, cells in columns.items():
            values = {
                subject: each[0] if len(each) == 1 else _SEPARATOR.join(sorted(set(each)))
                for subject, each in cells.items()
            }
            self._database.run(
                """INSERT INTO labels SELECT ?, key, ?, value FROM json_each(?) WHERE true
                   ON CONFLICT DO UPDATE SET value = excluded.value""",
                *(kind, stored.get(column_key(name), name), json.dumps(values, sort_keys=True)),
            )
        self._database.run("REPLACE INTO settings VALUES ('labels_version', random())")

    def _names(self) -> list[str]:
        query = "SELECT name FROM labels GROUP BY name ORDER BY min(rowid)"
        return [row["name"] for row in self._database.run(query)]

    def _patients(self) -> dict[str, str | None]:
        rows = self._database.run("SELECT id, patient FROM slides ORDER BY name")
        return {row["id"]: row["patient"] for row in rows}

    def _read(
        self, name: str, patients: Mapping[str, str | None], *, own: bool = True
    ) -> dict[str, Classes]:
        """For each slide that has a row, or whose patient has."""
        query = "SELECT json_group_object(subject, value) FROM labels WHERE name = ? AND kind = ?"
        of_slide, of_patient = (
            json.loads(self._database.run(query, name, kind)[0][0]) for kind in ("slide", "patient")
        )
        classes = _classes(["", *of_slide.values(), *of_patient.values()])
        of_slide = of_slide if own else {}
        return {
            slide: classes[of_slide.get(slide, "")] or classes[of_patient.get(patient, "")]
            for slide, patient in patients.items()
            if slide in of_slide or patient in of_patient
        }
