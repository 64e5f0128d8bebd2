"""Storing another tool's features, in even order and with their coordinates as they came."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import BinaryIO

import h5py
import numpy as np

from core.features.hdf5 import Outline, outline, require_intact, row_sums, set_texts
from core.features.sources import Source
from core.features.store import FORMAT
from core.files import digest, publishing, require_format, require_room
from core.patches.order import even_order
from core.recipe import Recipe

MAX_HELD_BYTES = 2**28
"""Up to this, a slide's rows are put in order in memory, which spares a write for each."""


@dataclass(frozen=True, slots=True)
class Receipt:
    """What a stored file says about its own import."""

    count: int
    origin: str
    """Changes with the size or time of the files that it came from."""
    content: str
    """Changes with the features, their positions or their recipe."""


def read_receipt(path: Path) -> Receipt | None:
    """None for a file that is missing or damaged, since importing again mends both."""
    try:
        with h5py.File(path, locking=False) as file:
            require_format(path, found=int(file.attrs["format"]), known=FORMAT)
            require_intact(file)
            return Receipt(**json.loads(file.attrs["receipt"]))
    except (OSError, KeyError, TypeError, ValueError, RuntimeError):
        return None


def write_imported(path: Path, source: Source, recipe: Recipe, origin: str) -> Receipt:
    count = int(source.kept.sum())
    if source.coords is None or source.frame is None:
        order, frame, positions = np.random.default_rng(0).permutation(count), None, None
    else:
        order = even_order(source.coords, max(1, int(source.frame.step or 1)))
        frame, positions = asdict(source.frame), hashlib.sha256(source.coords.tobytes()).hexdigest()

    def outlined(values: str, sums: np.ndarray | None = None) -> tuple[Outline, Receipt]:
        receipt = Receipt(count, origin, digest(recipe.key, values, positions, frame))

        def describe(file: h5py.File) -> None:
            file.attrs["format"] = FORMAT
            set_texts(
                file,
                recipe=json.dumps(asdict(recipe)),
                digest=values,
                receipt=json.dumps(asdict(receipt)),
            )
            if source.coords is not None:
                file["coords"] = source.coords[order]
                set_texts(file["coords"], frame=json.dumps(frame))

        return outline((count, source.dimensions), source.dtype, describe, sums), receipt

    # All digests are of one length, so any of them tells where the rows will go.
    planned, _ = outlined(digest())
    with publishing(path) as draft, draft.open("wb") as file:
        require_room(path.parent, planned.stop)
        around, receipt = outlined(*_scatter(source, file, planned.start, np.argsort(order)))
        around.write(file)
    path.with_suffix(".damaged").unlink(missing_ok=True)
    return receipt


def _scatter(
    source: Source, file: BinaryIO, offset: int, places: np.ndarray
) -> tuple[str, np.ndarray]:
    """Reads in the source's order, which suits compressed files.

    Returns the values' digest, and the sum of each stored row.
    """
    values, done = hashlib.sha256(), 0
    sums = np.empty(len(places), f"<u{np.dtype(source.dtype).itemsize}")
    fits = len(places) * source.dimensions * np.dtype(source.dtype).itemsize <= MAX_HELD_BYTES
    held = np.empty((len(places) if fits else 0, source.dimensions), source.dtype)
    for rows in source.chunks():
        values.update(rows.astype("<f4", copy=False).data)
        own, done = places[done : done + len(rows)], done + len(rows)
        sums[own] = row_sums(rows)
        if fits:
            held[own] = rows
            continue
        for row, place in zip(rows, own.tolist(), strict=True):
            file.seek(offset + place * row.nbytes)
            file.write(row.data)
    file.seek(offset)
    file.write(held.data)
    return digest(values.hexdigest(), source.dimensions), sums
