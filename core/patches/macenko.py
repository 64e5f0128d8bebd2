"""Macenko's stain normalisation, fitted to each patch alone as in the Kather lab's tools."""

import numpy as np

# Haematoxylin and eosin in those tools' template: unit optical densities, and 99th percentiles.
TARGET_STAINS = np.array([(0.5059, 0.7688, 0.3912), (0.0847, 0.8375, 0.5399)], np.float32)
TARGET_AMOUNTS = np.array([2.973, 1.372], np.float32)

MIN_DENSITY = 0.15
SPARSITY = 0.01
MIN_STAINED_SHARE = 0.02
"""Near 1%, the 99th percentile would be that of glass."""
MIN_ANGLE_DEGREES = 5
MIN_AMOUNT = 0.05


def normalise(patch: np.ndarray) -> np.ndarray:
    """[rows, columns, 3] RGB. A patch without two distinct stains is returned as it is."""
    density = optical_density(patch)
    if (stains := find_stains(density)) is None:
        return patch
    amounts = unmix(density, stains)
    strongest = np.percentile(amounts, 99, axis=1)
    if strongest.min() < MIN_AMOUNT:
        return patch
    colours = TARGET_STAINS * (TARGET_AMOUNTS / strongest)[:, None]
    return (255 * np.exp(-amounts.T @ colours)).astype(np.uint8).reshape(patch.shape)


def optical_density(patch: np.ndarray) -> np.ndarray:
    """-> [3, pixels], against the patch's own 90th percentile as white."""
    white = max(1.0, float(np.percentile(patch, 90)))
    levels = np.clip(np.arange(256) * 255 / white, 1, 255).astype(np.uint8)
    return (-np.log(levels / 255)).astype(np.float32).take(patch.reshape(-1, 3).T)


def find_stains(density: np.ndarray) -> np.ndarray | None:
    """[3, pixels] -> [2, 3] unit rows, haematoxylin first."""
    stained = density.compress(density.max(axis=0) > MIN_DENSITY, axis=1)
    if stained.shape[1] < max(2, MIN_STAINED_SHARE * density.shape[1]):
        return None
    plane = np.linalg.eigh(np.cov(stained)).eigenvectors.T[[2, 1]]
    plane = np.where(plane[:, :1] < 0, -plane, plane).astype(np.float32)
    along, across = plane @ stained
    angles = np.percentile(np.arctan2(across, along), [1, 99])
    if not MIN_ANGLE_DEGREES <= np.degrees(angles[1] - angles[0]) < 90:
        return None
    stains = (np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane).astype(np.float32)
    return stains if stains[0, 0] > stains[1, 0] else stains[::-1]


def unmix(density: np.ndarray, stains: np.ndarray) -> np.ndarray:
    """-> [2, pixels]: the non-negative lasso, which for two stains has a closed form."""
    alone = stains @ density - SPARSITY
    together = np.linalg.inv(stains @ stains.T) @ alone
    # Where one amount would be negative it is zero, and the other stain is fitted alone.
    return np.where(together[::-1] < 0, alone, together).clip(0)
