"""Joins label tables to a study's slides and patients."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from core.errors import MorphoscopeError
from core.labels.ids import SlideIndex, barcode_patient, grouped, match_patients, patient_id
from core.labels.keys import Keys, find_keys
from core.labels.names import names_ids, names_stain
from core.labels.report import Joined, JoinedTable, some
from core.labels.table import Table, read_tables
from core.study.labels import Kind, column_key, fold
from core.study.slides import MAX_TEXT
from core.study.stains import tidy_stain
from core.study.study import Study

RowsOf = dict[str, list[int]]
"""The places of each subject's rows in a table."""


class AwaitingSlideTable(MorphoscopeError):
    """A patient table was kept, but no slide is known to belong to its patients yet."""


def join_table(
    study: Study,
    file_name: str,
    content: bytes,
    *,
    slide_column: str | None = None,
    patient_column: str | None = None,
    sheet: str | None = None,
) -> Joined:
    files = [(file_name, content)]
    return join_tables(
        study, files, slide_column=slide_column, patient_column=patient_column, sheet=sheet
    )


def join_tables(
    study: Study,
    files: Sequence[tuple[str, bytes]],
    *,
    slide_column: str | None = None,
    patient_column: str | None = None,
    sheet: str | None = None,
) -> Joined:
    """Joins all of them or none. A given column is used in each table that has it."""
    given = [heading for heading in (slide_column, patient_column) if heading]
    books = [read_tables(name, content, sheet=sheet, headings=given) for name, content in files]
    for heading in given:
        if not any(table.find(heading) for book in books for table in book):
            found = "; ".join(f"{book[0].name} has {some(book[0].columns)}" for book in books)
            raise MorphoscopeError(f"There is no column {heading}. {found}.")
    with study.database.transaction():
        join = _Join(study, slide_column, patient_column)
        # Tables of slides go first: they say whose slides the other tables' patients have.
        later = []
        for book in books:
            table, keys = join.choose(book)
            if keys.slide and keys.hits:
                join.add(table, keys, book)
            else:
                later.append(book)
        for book in later:
            join.add(*join.choose(book), book)
        joined = join.save()
    if not joined.matched:
        raise AwaitingSlideTable(
            f"{join.mismatch} Its rows are kept, and will apply once a table with a slide column "
            "and a patient column says whose slides these are."
        )
    return joined


class _Join:
    """Gathers what several tables say, so that their disagreements show too."""

    def __init__(self, study: Study, slide_column: str | None, patient_column: str | None) -> None:
        self._study = study
        self._given = {"slide_column": slide_column, "patient_column": patient_column}
        self._slides = {slide.id: slide for slide in study.slides.all()}
        if not self._slides:
            raise MorphoscopeError(
                "This study has no slides to label. Add slides or import features first."
            )
        self._index = SlideIndex(list(self._slides.values()))
        self._patients = {
            slide.id: patient
            for slide in self._slides.values()
            if (patient := slide.patient or barcode_patient(slide.name))
        }
        self._labelled = study.labels.labelled_patients()
        self._stated: dict[str, dict[str, str]] = {"patient": {}, "stain": {}}
        self._cells: dict[Kind, dict[str, dict[str, list[str]]]] = {"slide": {}, "patient": {}}
        self._headings: dict[str, str] = {}
        self._matched: set[str] = set()
        self._reports: list[JoinedTable] = []
        self.mismatch = ""

    def choose(self, book: list[Table]) -> tuple[Table, Keys]:
        """The first sheet that matches the study, or else the first that has ids."""
        known = self._known_patients()
        found = [(table, find_keys(table, self._index, known, **self._given)) for table in book]
        return max(found, key=lambda f: (f[1].hits > 0, bool(f[1].slide or f[1].patient)))

    def add(self, table: Table, keys: Keys, book: list[Table]) -> None:
        key = keys.slide or keys.patient
        if key is None:
            raise MorphoscopeError(self._describe_mismatch(table, keys))
        if not names_ids(key) and (self._index.match([key]) or key in self._known_patients()):
            raise MorphoscopeError(
                f"{table.name} begins with {key}, which is an id and not a heading. "
                "Add a first row that names the columns."
            )
        notes = list(table.notes)
        if len(book) > 1:
            notes.append("The other sheets were not joined. To choose one, give --sheet.")
        if keys.slide:
            rows = self._slide_rows(table.columns[key])
            matched, used = set(rows), list(rows.values())
            notes += self._describe_slides(table, keys, rows)
        else:
            rows = self._patient_rows(table.columns[key])
            matched = {slide for slide, patient in self._patients.items() if patient in rows}
            used = [rows[self._patients[slide]] for slide in matched]
        if not matched:
            self.mismatch = self._describe_mismatch(table, keys)
        self._matched |= matched
        # Only a patient table can wait, and only for slides whose patient is still unknown.
        waiting = not (keys.slide or self._matched) and len(self._patients) < len(self._slides)
        if self.mismatch and not waiting:
            raise MorphoscopeError(f"{self.mismatch} Nothing was changed.")
        kept = [heading for heading in table.columns if heading not in (keys.slide, keys.patient)]
        self._gather("slide" if keys.slide else "patient", table, kept, rows)
        left = [slide.name for slide in self._slides.values() if slide.id not in matched]
        strays = _strays(table, key, {place for places in used for place in places})
        self._reports.append(
            JoinedTable(
                table.name, keys.slide, keys.patient, len(matched), kept, left, strays, notes
            )
        )

    def save(self) -> Joined:
        for kind, columns in self._cells.items():
            self._study.labels.record(kind, columns)
        for slide in self._slides.values() if self._matched else ():
            patient = self._patients.get(slide.id)
            stain = self._stated["stain"].get(slide.id, slide.stain)
            # Slides.describe would open a transaction of its own.
            query = "UPDATE slides SET patient = ?, stain = ? WHERE id = ?"
            self._study.database.run(query, patient, stain, slide.id)
        names = Counter(slide.name for slide in self._slides.values())
        contradicted, overriding = (
            {
                column: [self._slides[slide].name for slide in ids]
                for column, ids in by_column.items()
                if column_key(column) in self._headings
            }
            for by_column in self._study.labels.disputes()
        )
        return Joined(
            matched=len(self._matched),
            unmatched=len(self._slides) - len(self._matched),
            tables=self._reports,
            duplicate_names=[name for name, count in names.items() if count > 1],
            contradicted=contradicted,
            overriding=overriding,
        )

    def _known_patients(self) -> set[str]:
        return self._labelled | set(self._patients.values())

    def _slide_rows(self, cells: list[str]) -> RowsOf:
        found = self._index.match(cells)
        rows = defaultdict(list)
        for place, cell in enumerate(cells):
            for slide in found.get(cell, ()):
                rows[slide.id].append(place)
        return rows

    def _spell_patients(self, cells: list[str]) -> list[str]:
        ids = [patient_id(cell) for cell in cells]
        known = match_patients(ids, self._known_patients())
        return [known.get(each, each) for each in ids]

    def _patient_rows(self, cells: list[str]) -> RowsOf:
        """Includes patients who have no slide yet."""
        patients = self._spell_patients(cells)
        # Slides are often named after their patient.
        named = self._index.match(cells)
        for cell, patient in zip(cells, patients, strict=True):
            for slide in named.get(cell, ()) if patient else ():
                self._patients.setdefault(slide.id, patient)
        return grouped(filter(patients.__getitem__, range(len(cells))), patients.__getitem__)

    def _describe_slides(self, table: Table, keys: Keys, rows: RowsOf) -> list[str]:
        """Takes their patients and stains from the table, and says what deserves a look."""
        notes = []
        if keys.patient:
            cells = self._spell_patients(table.columns[keys.patient])
            stated = self._state("patient", table, keys.patient, cells, rows)
            if moved := [s for s in stated if self._patients.get(s, stated[s]) != stated[s]]:
                names = some(self._slides[slide].name for slide in moved)
                notes.append(f"These slides now have another patient: {names}.")
            self._patients |= stated
            alike = grouped(sorted(set(stated.values())), fold).values()
            if twins := [" and ".join(each) for each in alike if len(each) > 1]:
                notes.append(f"These count as different patients: {some(twins)}.")
            if (count := Counter(stated.values())["NA"]) > 1:
                notes.append(f"NA counts as one patient with {count} slides. Empty means unknown.")
        if heading := next(filter(names_stain, table.columns), None):
            cells = [tidy_stain(patient_id(cell)) or "" for cell in table.columns[heading]]
            if stains := Counter(self._state("stain", table, heading, cells, rows).values()):
                counts = (f"{stain} ({count:,})" for stain, count in stains.most_common())
                notes.append(f"Stains were taken from {heading}: {some(counts)}.")
        return notes

    def _state(
        self, field: str, table: Table, heading: str, cells: list[str], rows: RowsOf
    ) -> dict[str, str]:
        """A slide has one patient and one stain: a guess could put it on both sides of a split."""
        stated = self._stated[field]
        for slide, places in rows.items():
            for cell in filter(None, (cells[place] for place in places)):
                if len(cell) > MAX_TEXT:
                    raise MorphoscopeError(
                        f"{heading} in {table.name} holds {some([cell])}, but a {field} has at "
                        f"most {MAX_TEXT} letters. Shorten it, or rename the column."
                    )
                if fold(stated.setdefault(slide, cell)) != fold(cell):
                    raise MorphoscopeError(
                        f"{heading} in {table.name} gives {self._slides[slide].name} a second "
                        f"{field}: {cell} as well as {stated[slide]}. Correct its rows, or rename "
                        f"the column if it is not the slide's {field}. Nothing was changed."
                    )
        return {slide: stated[slide] for slide in rows if slide in stated}

    def _gather(self, kind: Kind, table: Table, headings: list[str], rows: RowsOf) -> None:
        pairs = [(subject, place) for subject, places in rows.items() for place in places]
        for heading in headings:
            name = self._headings.setdefault(column_key(heading), heading)
            gathered = self._cells[kind].setdefault(name, defaultdict(list))
            cells = table.columns[heading]
            for subject, place in pairs:
                gathered[subject].append(cells[place])

    def _describe_mismatch(self, table: Table, keys: Keys) -> str:
        key = keys.slide or keys.patient or next(iter(table.columns))
        theirs = some(dict.fromkeys(filter(None, table.columns[key]))) or "nothing"
        ours = f"The study's slides are {some(slide.name for slide in self._slides.values())}"
        if self._patients and not keys.slide:
            ours += f", and its patients are {some(dict.fromkeys(self._patients.values()))}"
        return (
            f"No row of {table.name} matches a slide. Its column {key} holds {theirs}. {ours}. "
            "If the ids are in another column, name it (--slide-column or --patient-column)."
        )


def _strays(table: Table, key: str, used: set[int]) -> list[str]:
    """The ids of the other rows. A sentence alone in its row is a note."""
    others = [cells for heading, cells in table.columns.items() if heading != key]
    ids = (
        cell or "(no id)"
        for place, cell in enumerate(table.columns[key])
        if place not in used
        if (cell and " " not in cell) or any(cells[place] for cells in others)
    )
    return list(dict.fromkeys(ids))
