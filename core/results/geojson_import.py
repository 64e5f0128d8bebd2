"""Merging a GeoJSON file's annotations into a slide's own."""

from collections import Counter
from dataclasses import dataclass, replace

from core.files import digest
from core.results.geojson_reading import Found, read_annotations, shape_digest
from core.results.shapes import from_json
from core.study.annotations import (
    Annotation,
    as_of,
    changed_since,
    record_regions,
    require_room,
    write_version,
)
from core.study.slides import Slide
from core.study.study import Study

MAX_PROBLEMS_SAID = 5
_FIELDS = ("name", "note", "classification", "class_colour", "colour")
_SKIPPED = {
    "points": "Points",
    "detections": "Detections",
    "prototype_regions": "Morphoscope's own prototype regions",
    "off_slide": "Shapes that lie off this slide",
    "unusable": "Unusable shapes",
}


@dataclass(frozen=True, slots=True)
class Imported:
    found: Found
    outcomes: Counter[str]
    analysis_changed: bool

    def to_json(self) -> dict[str, object]:
        return {
            **{name: self.outcomes[name] for name in ("added", "updated", "unchanged")},
            "skipped": {name: self.found.skipped[name] for name in _SKIPPED},
            "partly_off_slide": self.found.partly_off_slide,
            "analysis_changed": self.analysis_changed,
            "lines": self.lines(),
        }

    def lines(self) -> list[str]:
        found, counts = self.found, self.outcomes
        lines = [
            f"Annotations: {counts['added']:,} added, {counts['updated']:,} updated, "
            f"{counts['unchanged']:,} here already.",
            *(f"{_SKIPPED[name]} left out: {count:,}." for name, count in found.skipped.items()),
            *found.problems[:MAX_PROBLEMS_SAID],
        ]
        if found.partly_off_slide:
            lines.append(f"Shapes kept that reach past its edge: {found.partly_off_slide:,}.")
        if found.uncropped:
            lines.append(
                "The file seems to count from the corner of the whole canvas. Draw on the slide as "
                "QuPath opens it by default, cropped to the scanned area."
            )
        elif found.skipped["off_slide"]:
            lines.append("Check that the file was drawn on this slide, at full resolution.")
        if self.analysis_changed:
            lines.append(
                "The file changed which regions are excluded from or added to the analysis."
            )
        return lines


def import_annotations(
    study: Study, slide: Slide, name: str, content: bytes, author: str
) -> Imported:
    """All of the file or, if it exceeds a limit, none."""
    found, outcomes = read_annotations(name, content, slide.info), Counter[str]()
    with study.database.transaction():
        known = {one.id: one for one in changed_since(study, slide.id, 0)}
        had_regions = any(one.effect != "none" for one in known.values())
        # QuPath may have given a shape a new id.
        unnamed = known.keys() - {one.id for one in found.annotations}
        others = (known[it] for it in sorted(unnamed) if not known[it].deleted)
        twins = {_likeness(one, _outline(one)): one.id for one in others}
        for theirs in found.annotations:
            twin = twins.get(_likeness(theirs, theirs.imported["geometry"]), "")
            ours = known.get(theirs.id) or known.get(twin)
            merged = _merged(study, slide, ours, theirs)
            if merged != ours:
                merged = write_version(study, slide.id, ours, merged, author)
            known[merged.id] = merged
            if ours is None or ours.deleted:
                outcomes["added"] += 1
            else:
                outcomes["unchanged" if merged == ours else "updated"] += 1
        require_room(study, slide.id)
        if had_regions or any(one.effect != "none" for one in known.values()):
            record_regions(study, slide.id)
    changed = study.slides.get(slide.id)
    return Imported(found, outcomes, changed is not None and changed.regions != slide.regions)


def _outline(ours: Annotation) -> str:
    return shape_digest(from_json(ours.geometry))


def _digests(one: Annotation, outline: str) -> dict[str, str]:
    return {**{name: digest(getattr(one, name)) for name in _FIELDS}, "geometry": outline}


def _likeness(one: Annotation, outline: str) -> tuple[str, str, str]:
    return outline, one.name, one.classification


def _merged(study: Study, slide: Slide, ours: Annotation | None, theirs: Annotation) -> Annotation:
    """Takes only what was edited since the shape last left or arrived, so our edits stay."""
    said = _digests(theirs, theirs.imported["geometry"])
    record = {**said, "exported": theirs.version}
    if ours is None:
        return replace(theirs, imported=record)
    base, held = ours.imported, _digests(ours, _outline(ours))
    if theirs.version and theirs.version != base.get("exported"):
        exported = as_of(study, slide.id, ours.id, theirs.version)
        base = _digests(exported, _outline(exported)) if exported else base
    edited = [
        name
        for name, value in said.items()
        # With nothing to compare with, an empty field may just have been dropped on the way.
        if value not in (base.get(name), held[name]) and (base or getattr(theirs, name))
    ]
    if not edited:
        return replace(ours, deleted=False)
    changes = {name: getattr(theirs, name) for name in edited}
    if "geometry" in changes:
        changes |= {
            "kind": theirs.kind,
            "effect": "none" if theirs.kind == "ruler" else ours.effect,
        }
    contested = ours.contested or any(held[name] != base.get(name) for name in edited)
    return replace(ours, **changes, contested=contested, imported=record, deleted=False)
