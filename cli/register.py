"""The command that aligns an H&E slide with a serial section."""

import math
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option

from cli import options
from cli.batch import working
from cli.output import say, show
from cli.slides import current_slide
from core.study.study import Study

if TYPE_CHECKING:
    from core.ihc.transform import Registration

_PAIRS = "give three or more matching points with --pairs"
_POINT_NOTES = {
    "check": "in an uncertain part of the alignment. Check them by eye",
    "unreliable": f"not transferred: their fragment could not be aligned. To align it, {_PAIRS}",
    "unmatched": "not transferred: their fragment was not found on the IHC slide",
}


def register(
    he_name: Annotated[str, Argument(metavar="HE", help="The H&E slide's name or id.")],
    ihc_name: Annotated[str, Argument(metavar="IHC", help="The serial section's name or id.")],
    points: Annotated[
        Path | None,
        Option(metavar="CSV", help="Points to map: columns x and y, in the H&E's level-0 pixels."),
    ] = None,
    pairs: Annotated[
        Path | None,
        Option(
            metavar="CSV",
            help="Replace the alignment by three or more matching points: x, y, ihc_x, ihc_y.",
        ),
    ] = None,
    again: Annotated[
        bool, Option("--again", help="Align automatically, in place of what is stored.")
    ] = False,
    study_folder: options.StudyFolder = options.STUDY,
    as_json: options.AsJson = False,
    _models: options.UnusedModels = None,
) -> None:
    """Align an H&E slide with a serial IHC section, and map points onto the IHC."""
    import numpy as np

    from core.ihc.manual import align_by_points
    from core.ihc.points import read_columns
    from core.pipeline import register as step

    if pairs and again:
        raise BadParameter("Give --pairs or --again, not both.")
    study = Study(study_folder)
    he, ihc = current_slide(study, he_name), current_slide(study, ihc_name)
    xy = read_columns(points, ("x", "y")) if points else np.zeros((0, 2))
    if outside := ((xy < 0) | (xy > (he.info.width, he.info.height))).any(axis=1).sum():
        say(f"{outside:,} of the points lie outside {he.name}. Are they in its level-0 pixels?")
    if pairs:
        matching = read_columns(pairs, ("x", "y", "ihc_x", "ihc_y"))
        registration = align_by_points(study, he, ihc, matching)
    else:
        with working(study) as (engine, progress):
            registration = step.register(engine, he, ihc, again=again, progress=progress)
    verdicts = registration.verdicts_at(xy)
    (say if as_json else print)(f"{he.name} to {ihc.name}: {_summary(registration)}")
    for verdict, count in Counter(verdicts).items():
        if registration.verdict.usable and verdict in _POINT_NOTES:
            say(f"{count:,} of {len(xy):,} points are {_POINT_NOTES[verdict]}.")
    mapped = [
        None if math.isnan(x) else [round(x, 2), round(y, 2)]
        for x, y in registration.to_ihc(xy).tolist()
    ]
    document = {
        "reliable": registration.verdict.usable,
        "verdict": registration.verdict,
        "score": registration.score,
        "fragments": registration.verdicts,
        "points": mapped,
        "point_verdicts": verdicts,
    }
    rows = (
        [*source, *(target or (None, None)), verdict]
        for source, target, verdict in zip(xy.tolist(), mapped, verdicts, strict=True)
    )
    show(document, as_json, ["x", "y", "IHC x", "IHC y", "Alignment"], rows)


def _summary(registration: "Registration") -> str:
    if not registration.verdict.usable:
        return f"unreliable, so nothing is transferred. If these are serial sections, {_PAIRS}."
    text = "aligned" if registration.score is not None else "aligned by matching points"
    text += ", but check it by eye." if registration.verdict == "check" else "."
    if len(registration.verdicts) > 1:
        counts = Counter(registration.verdicts).items()
        text += f" Fragments: {', '.join(f'{count} {verdict}' for verdict, count in counts)}."
    return text
