"""Reading the feature files of CLAM, TRIDENT, STAMP and marugoto, and bare tensors."""

import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from core.errors import MorphoscopeError
from core.features.hdf5 import NotHeld, own_dataset
from core.features.placing import Frame
from core.features.store import CHUNK_ROWS

HDF5_SUFFIXES = (".h5", ".hdf5")
FEATURE_SUFFIXES = (*HDF5_SUFFIXES, ".pt", ".npy")
STAMP_1_STRIDE, STAMP_1_UM = 224, 256.0
UM_PER_PX_AT_1X = 10
MAX_COORDINATE = 2**30
MIN_NEIGHBOURS = 3
MAX_ROWS, MAX_DIMENSIONS, MAX_VALUES = 5_000_000, 16_384, 5_000_000_000


class Unusable(MorphoscopeError):
    """A file that cannot be imported."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} {problem}")


@dataclass(frozen=True, slots=True)
class Source:
    path: Path
    features: Any
    """[rows, dimensions], read only when sliced."""
    kept: np.ndarray
    """[rows]; False for augmented copies."""
    coords: np.ndarray | None = None
    """[kept rows, 2]"""
    frame: Frame | None = None
    patch_um: float | None = None
    """What the file itself says."""

    @property
    def dimensions(self) -> int:
        return int(self.features.shape[1])

    @property
    def dtype(self) -> str:
        return "<f2" if self.features.dtype.itemsize == 2 else "<f4"

    def chunks(self) -> Iterator[np.ndarray]:
        """The kept rows, in the file's order."""
        for start in range(0, len(self.kept), CHUNK_ROWS):
            part = slice(start, start + CHUNK_ROWS)
            with _reading(self.path), np.errstate(over="ignore"):
                rows = np.ascontiguousarray(self.features[part][self.kept[part]], self.dtype)
            if not np.isfinite(rows).all():
                raise Unusable(self.path, "holds values that are not finite. Extract it again.")
            yield rows


@contextmanager
def open_source(path: Path, patch_um: float | None) -> Iterator[Source]:
    """`patch_um` stands in where the file gives no size."""
    if path.suffix.lower() not in HDF5_SUFFIXES:
        with _reading(path):
            is_npy = path.suffix.lower() == ".npy"
            array = np.load(path, "r", allow_pickle=False) if is_npy else _tensor(path)
            source = _bare(path, array)
        yield source
        return
    with _reading(path):
        file = h5py.File(path, locking=False)
    with file:
        with _reading(path):
            source = _from_hdf5(path, file, patch_um)
        yield source


def patches_file(path: Path) -> Path | None:
    """CLAM keeps the patch size in patches/S.h5, near h5_files/S.h5."""
    candidates = (folder / "patches" / path.name for folder in path.parents[:3])
    return next((one for one in candidates if one != path and one.is_file()), None)


def holds_only_coordinates(path: Path) -> bool:
    try:
        with h5py.File(path, locking=False) as file:
            return list(file) == ["coords"]
    except OSError:
        return False


def common_step(coords: np.ndarray) -> float | None:
    """The usual distance to the next patch in a row or column, if there is such a thing."""
    gaps = []
    for across, along in (coords.T, coords.T[::-1]):
        order = np.lexsort((along, across))
        gaps.append(np.diff(along[order])[np.diff(across[order]) == 0])
    steps = np.round(np.concatenate(gaps), 2)
    steps, counts = np.unique(steps[steps > 0], return_counts=True)
    if counts.max(initial=0) < max(MIN_NEIGHBOURS, len(coords) / 3):
        return None
    return float(steps[counts.argmax()])


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except MorphoscopeError:
        raise
    except pickle.UnpicklingError as error:
        raise Unusable(
            path,
            "is damaged, or holds Python objects, which are never loaded. Save the features "
            "alone, as a tensor or as .npy.",
        ) from error
    except Exception as error:
        # Given a damaged file, torch, NumPy and HDF5 raise nearly every built-in error.
        reason = str(error).partition("\n")[0][:120] or type(error).__name__
        raise Unusable(path, f"cannot be read ({reason}). Copy or extract it again.") from error


def _tensor(path: Path) -> np.ndarray:
    import torch

    tensor = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    if not isinstance(tensor, torch.Tensor):
        raise Unusable(
            path, f"holds a {type(tensor).__name__}, not a tensor. Save the features alone."
        )
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().numpy()


def _bare(path: Path, features: Any) -> Source:
    if not features.size:
        raise Unusable(path, "is empty: it has no patches. Extract it again, or remove it.")
    if len(features.shape) == 1 or path.parent.name.startswith("slide_features_"):
        raise _slide_level(path)
    if len(features.shape) != 2 or features.dtype.kind != "f":
        raise Unusable(
            path,
            f"holds {features.dtype} of shape {features.shape}. Features must be floating-point, "
            "with one row for each patch.",
        )
    if len(features) > MAX_ROWS or features.shape[1] > MAX_DIMENSIONS or features.size > MAX_VALUES:
        raise Unusable(
            path,
            f"has the shape {features.shape}, over the limit of {MAX_ROWS:,} patches, "
            f"{MAX_DIMENSIONS:,} features each or {MAX_VALUES:,} in all. Give one slide's "
            "features, with a row for each patch.",
        )
    return Source(path, features, np.ones(len(features), bool))


def _slide_level(path: Path) -> Unusable:
    return Unusable(path, "holds slide-level features. Import the patch-level ones instead.")


def _from_hdf5(path: Path, file: h5py.File, patch_um: float | None) -> Source:
    if _text(file.attrs.get("feat_type", "tile")) != "tile":
        raise _slide_level(path)
    name = "feats" if "feats" in list(file) else "features"
    if (features := _dataset(path, file, name)) is None:
        raise Unusable(path, "has no `features` or `feats`. Choose the folder of feature files.")
    source = _bare(path, features)
    if (augmented := _dataset(path, file, "augmented")) is not None:
        _require_shape(path, augmented, (len(features),))
        source = replace(source, kept=~augmented[:].astype(bool))
        if not source.kept.any():
            raise Unusable(path, "has only augmented patches. Extract it without augmentation.")
    if (stored := _dataset(path, file, "coords")) is None:
        return source
    if len(stored) == source.kept.sum() < len(features):
        # Augmented copies may have no coordinates of their own.
        _require_shape(path, stored, (len(stored), 2))
        coords = stored[:].astype(np.float64)
    else:
        _require_shape(path, stored, (len(features), 2))
        coords = stored[:].astype(np.float64)[source.kept]
    if not (np.abs(coords) < MAX_COORDINATE).all():
        raise Unusable(path, "has `coords` that are not finite, or absurd. Extract it again.")
    frame, stated_um = _frame(path, file, coords, patch_um)
    if not (frame.side or frame.step or frame.side_um):
        field = "tile_size_um" if frame.unit_um else "patch_size_level0"
        raise Unusable(
            path,
            f"has coordinates but no patch size: `{field}` is missing, no patches/{path.name} "
            "gives a `patch_size`, and the spacing is irregular. Give it with --patch-um.",
        )
    return replace(source, coords=coords, frame=frame, patch_um=stated_um)


def _frame(
    path: Path, file: h5py.File, coords: np.ndarray, patch_um: float | None
) -> tuple[Frame, float | None]:
    """What the coordinates mean, and the patch size in µm if the file gives it."""
    frame = Frame(step=common_step(coords), side_um=patch_um)
    unit = _text(file.attrs.get("unit", "px"))
    if unit == "um" or "tile_size_um" in file.attrs:
        side_um = _number(file.attrs, "tile_size_um") or _number(file.attrs, "tile_size")
        return replace(frame, unit_um=1.0, side=side_um), side_um
    if unit != "px":
        raise Unusable(path, f"has coordinates in {unit!r}. Only `um` and level-0 `px` are known.")
    attributes = file["coords"].attrs
    if side := _number(attributes, "patch_size_level0"):
        pixels, power = (_number(attributes, key) for key in ("patch_size", "target_magnification"))
        nominal_um = round(pixels * UM_PER_PX_AT_1X / power, 2) if pixels and power else None
        return replace(frame, side=side), nominal_um
    on_stride = frame.step in (None, STAMP_1_STRIDE) and not (coords % STAMP_1_STRIDE).any()
    if "feats" in list(file) and on_stride:
        side_um = patch_um or STAMP_1_UM
        return Frame(side_um / STAMP_1_STRIDE, STAMP_1_STRIDE, frame.step, stamp_1=True), side_um
    return replace(frame, side=_clam_side(attributes) or _sibling_side(path, coords)), None


def _clam_side(attributes: h5py.AttributeManager) -> float | None:
    side, downsample = _number(attributes, "patch_size"), _number(attributes, "downsample")
    if side and downsample:
        return side * int(downsample)
    # Without its downsample, a size at a coarser level says nothing about level 0.
    return None if _number(attributes, "patch_level") else side


def _sibling_side(path: Path, coords: np.ndarray) -> float | None:
    if not (sibling := patches_file(path)):
        return None
    with _reading(sibling), h5py.File(sibling, locking=False) as file:
        tiles = _dataset(sibling, file, "coords")
        # Another run's patches, cut at another size, would have other corners.
        if tiles is None or tiles.size > 2 * MAX_ROWS:
            return None
        if not np.isin(coords @ (1, 1j), tiles[:] @ (1, 1j)).all():
            return None
        return _clam_side(tiles.attrs)


def _dataset(path: Path, file: h5py.File, name: str) -> h5py.Dataset | None:
    try:
        return own_dataset(file, name) if name in list(file) else None
    except NotHeld as error:
        raise Unusable(
            path, f"does not hold `{name}` itself, and links are not followed. Copy the data in."
        ) from error


def _require_shape(path: Path, dataset: h5py.Dataset, shape: tuple[int, ...]) -> None:
    if dataset.shape != shape:
        raise Unusable(
            path,
            f"has `{dataset.name[1:]}` of shape {dataset.shape} where its features need {shape}. "
            "Extract it again.",
        )


def _text(value: object) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _number(attributes: h5py.AttributeManager, name: str) -> float | None:
    """A positive attribute, or the first of an (x, y) pair."""
    try:
        value = float(np.ravel(attributes[name])[0])
    except (KeyError, IndexError, TypeError, ValueError):
        return None
    return value if 0 < value < MAX_COORDINATE else None
