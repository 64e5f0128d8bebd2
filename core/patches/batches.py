"""From runs of patches, in a size that suits the readers, to batches that suit the encoder."""

from collections.abc import Iterable, Iterator

import numpy as np

Batch = tuple[np.ndarray, np.ndarray]
"""Indices into a layout, and their patches."""


def in_batches(runs: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Only the last is short, and only one that spans runs is a copy."""
    parts: list[Batch] = []
    room = size
    for indices, patches in runs:
        while len(indices):
            parts.append((indices[:room], patches[:room]))
            indices, patches, room = indices[room:], patches[room:], room - len(parts[-1][0])
            if not room:
                yield _joined(parts)
                parts, room = [], size
    if parts:
        yield _joined(parts)


def _joined(parts: list[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    indices, patches = zip(*parts, strict=True)
    return np.concatenate(indices), np.concatenate(patches)
