"""Slides of any size in a second or two: an SVS whose tiles point to a few stored JPEGs."""

import io
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import tifffile
from PIL import Image

from core.demo.layout import CELL_PX, Tissue
from core.demo.staining import scanned, stain_batch
from core.demo.tissue import draw_tissue

TILE_PX = 256
# The slide is a grid of blocks, each of glass or of one synthetic tissue.
BLOCK_PX = 1024
DOWNSAMPLES = (1, 4, 16, 64)
TISSUES = (Tissue.STROMA, Tissue.LYMPHOID, Tissue.PLEOMORPHIC_TUMOUR)
GLASS_RGB = 243


def write_repeated(path: Path, size: tuple[int, int], *, tissue_share: float) -> Path:
    """An oval of three bands of tissue on glass, at 0.5 µm/px. `size` is (width, height)."""
    width, height = size
    x, y = (np.arange(0, side, BLOCK_PX) / side - 0.5 for side in size)
    inside = math.pi * (x**2 + y[:, None] ** 2) < tissue_share
    kinds = inside * (1 + (len(TISSUES) * (x + 0.5)).astype(int))
    levels = [list(_tiles(kinds, size, downsample)) for downsample in DOWNSAMPLES]
    with tifffile.TiffWriter(path) as tiff:
        for downsample, tiles in zip(DOWNSAMPLES, levels, strict=True):
            first = _first_uses(tiles)
            tiff.write(
                (tile if first[index] == index else b"" for index, tile in enumerate(tiles)),
                shape=(height // downsample, width // downsample, 3),
                dtype="uint8",
                tile=(TILE_PX, TILE_PX),
                compression="jpeg",
                description="Aperio format, synthetic slide|MPP = 0.5",
                metadata=None,
            )
    with tifffile.TiffFile(path, mode="r+") as written:
        for page, tiles in zip(written.pages, levels, strict=True):
            for name in ("TileOffsets", "TileByteCounts"):
                tag = page.aspage().tags[name]
                tag.overwrite(np.array(tag.value)[_first_uses(tiles)].tolist())
    return path


def _first_uses(tiles: list[bytes]) -> list[int]:
    seen: dict[bytes, int] = {}
    return [seen.setdefault(tile, index) for index, tile in enumerate(tiles)]


def _tiles(kinds: np.ndarray, size: tuple[int, int], downsample: int) -> Iterator[bytes]:
    block_px = BLOCK_PX // downsample
    span = max(1, TILE_PX // block_px)
    padded = np.pad(kinds, (0, span))
    for top in range(0, size[1] // downsample, TILE_PX):
        for left in range(0, size[0] // downsample, TILE_PX):
            (row, y), (column, x) = divmod(top, block_px), divmod(left, block_px)
            under = padded[row : row + span, column : column + span].tolist()
            yield _jpeg(tuple(map(tuple, under)), block_px, x, y)


@cache
def _jpeg(kinds: tuple[tuple[int, ...], ...], block_px: int, x: int, y: int) -> bytes:
    rgb = np.vstack([np.hstack([_block(kind, block_px) for kind in row]) for row in kinds])
    file = io.BytesIO()
    Image.fromarray(rgb[y : y + TILE_PX, x : x + TILE_PX]).save(file, "JPEG", quality=80)
    return file.getvalue()


@cache
def _block(kind: int, side_px: int) -> np.ndarray:
    if kind == 0:
        return np.full((side_px, side_px, 3), GLASS_RGB, np.uint8)
    if side_px < BLOCK_PX:
        return cv2.resize(_block(kind, BLOCK_PX), (side_px, side_px), interpolation=cv2.INTER_AREA)
    rng = np.random.default_rng(kind)
    layout = np.full((BLOCK_PX // CELL_PX,) * 2, TISSUES[kind - 1], np.int8)
    return scanned(draw_tissue(layout, rng), stain_batch(rng))
