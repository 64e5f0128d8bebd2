"""Generated inputs of any size: many small slides, or one slide of many patches."""

from pathlib import Path

import h5py
import numpy as np
import tifffile

from benchmarks.repeated import write_repeated
from core.recipe import PATCH_PX

FEATURES = 384
PATTERNS = 6
SMALL_SLIDE_PX = (512, 256)
SMALL_PATCH_PX = 64
PLACED_SLIDES = 50
"""Only these have coordinates, since each such slide's tissue has to be found."""


def write_cohort(folder: Path, slides: int) -> Path:
    """`slides/`, `features/` and `labels.csv`. One patient in ten has two slides."""
    for part in ("slides", "features"):
        (folder / part).mkdir(parents=True)
    image = write_repeated(folder / "image.svs", SMALL_SLIDE_PX, tissue_share=2).read_bytes()
    across, down = (side // SMALL_PATCH_PX for side in SMALL_SLIDE_PX)
    xy = _grid(across, down, SMALL_PATCH_PX)
    lines = ["slide_id,case_id,marker,age,site"]
    for number in range(slides):
        name, patient = f"{folder.name}-{number}", number - (number % 10 == 9)
        # Bytes after the end give each copy a fingerprint of its own.
        (folder / "slides" / f"{name}.svs").write_bytes(image + name.encode())
        rows = _features(len(xy), number) + patient % 2
        if number < PLACED_SLIDES:
            _write_placed(folder / "features" / f"{name}.h5", rows, xy, SMALL_PATCH_PX)
        else:
            np.save(folder / "features" / f"{name}.npy", rows)
        lines.append(f"{name},patient-{patient},{patient % 2},{40 + patient % 47},S{patient % 9}")
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def write_large(folder: Path, patches: int) -> Path:
    """`slides/large.svs`, all tissue, and its `features/`. Patterns lie in blocks, with noise."""
    for part in ("slides", "features"):
        (folder / part).mkdir(parents=True)
    columns = round(patches**0.5)
    xy = _grid(columns, -(-patches // columns), PATCH_PX)[:patches]
    width, height = (xy.max(0) + PATCH_PX).tolist()
    write_repeated(folder / "slides" / "large.svs", (width, height), tissue_share=2)
    random = np.random.default_rng(0)
    kinds = (xy // (12 * PATCH_PX)) @ (1, 2) + random.choice(3, patches, p=[0.8, 0.1, 0.1])
    pool = _features(100 * PATTERNS, 0)
    rows = pool[kinds % PATTERNS + PATTERNS * random.integers(100, size=patches)]
    _write_placed(folder / "features" / "large.h5", rows, xy, PATCH_PX)
    return folder


def write_scan(path: Path, *, mpp: float, compression: str) -> Path:
    """The same 2 mm square of tissue at any pixel size, in 240 px tiles as Aperio's are."""
    side = round(2048 / mpp)
    source = write_repeated(path.with_suffix(".source"), (side, side), tissue_share=0.6)
    with tifffile.TiffWriter(path) as tiff:
        for level in range(3):
            tiff.write(
                tifffile.imread(source, key=level),
                tile=(240, 240),
                photometric="rgb",
                compression=compression,
                compressionargs={"level": 80 if compression == "jpeg" else 35},
                description=f"Aperio format, synthetic slide|MPP = {mpp}",
                metadata=None,
            )
    source.unlink()
    return path


def _grid(columns: int, rows: int, side_px: int) -> np.ndarray:
    return side_px * np.stack(np.divmod(np.arange(columns * rows), columns)[::-1], axis=1)


def _features(count: int, seed: int) -> np.ndarray:
    centres = np.random.default_rng(2**32).normal(size=(PATTERNS, FEATURES))
    noise = np.random.default_rng(seed).standard_normal((count, FEATURES), np.float32)
    return (centres[np.arange(count) % PATTERNS] + noise).astype(np.float16)


def _write_placed(path: Path, features: np.ndarray, xy: np.ndarray, side_px: int) -> None:
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = features, xy
        file["coords"].attrs["patch_size_level0"] = side_px
