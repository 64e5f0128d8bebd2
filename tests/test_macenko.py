import numpy as np
import pytest
from sklearn.linear_model import Lasso

from core.patches.macenko import (
    TARGET_AMOUNTS,
    TARGET_STAINS,
    find_stains,
    normalise,
    optical_density,
)

ONE_LAB = np.array([(0.65, 0.70, 0.29), (0.07, 0.99, 0.11)])
ANOTHER_LAB = np.array([(0.56, 0.72, 0.41), (0.22, 0.80, 0.56)])


def tissue(seed, side=96):
    """Amounts of the two stains: a fifth each of glass and either stain alone, the rest mixed."""
    random = np.random.default_rng(seed)
    present = np.array([(0, 0), (1, 0), (0, 1), (1, 1), (1, 1)])
    return (
        random.uniform(0.3, 1.3, (side, side, 2)) * present[random.integers(5, size=(side, side))]
    )


def stained(amounts, stains, white=255):
    stains = stains / np.linalg.norm(stains, axis=1, keepdims=True)
    return np.rint(white * np.exp(-amounts @ stains)).astype(np.uint8)


def naive(patch):
    bright = np.clip(patch * 255.0 / np.percentile(patch, 90), 0, 255).astype(np.uint8)
    density = np.array([-np.log(np.maximum(pixel, 1) / 255) for pixel in bright.reshape(-1, 3)])
    dense = np.array([pixel for pixel in density if (pixel > 0.15).any()])
    plane = [axis * np.sign(axis[0]) for axis in np.linalg.svd(dense - dense.mean(axis=0))[2][:2]]
    angles = [np.arctan2(pixel @ plane[1], pixel @ plane[0]) for pixel in dense]
    ends = [
        np.cos(end) * plane[0] + np.sin(end) * plane[1] for end in np.percentile(angles, [1, 99])
    ]
    stains = np.array(sorted(ends, key=lambda stain: -stain[0]))
    # scikit-learn averages the squared error over the three channels.
    lasso = Lasso(0.01 / 3, positive=True, fit_intercept=False, tol=1e-9, max_iter=10_000)
    amounts = lasso.fit(stains.T, density.T).coef_
    amounts = amounts * TARGET_AMOUNTS / np.percentile(amounts, 99, axis=0)
    return (255 * np.exp(-amounts @ TARGET_STAINS)).astype(np.uint8).reshape(patch.shape)


@pytest.mark.parametrize("stains", [ONE_LAB, ANOTHER_LAB])
def test_planted_stains_are_found_haematoxylin_first(stains):
    found = find_stains(optical_density(stained(tissue(0), stains)))
    cosines = (found * stains).sum(axis=1) / np.linalg.norm(stains, axis=1)
    assert (cosines > np.cos(np.radians(1))).all()


@pytest.mark.parametrize("seed", range(3))
def test_the_result_is_that_of_a_pixel_by_pixel_version(seed):
    noise = np.random.default_rng(seed).integers(-6, 7, (24, 24, 3))
    patch = (stained(tissue(seed, 24), ANOTHER_LAB, white=235) + noise).astype(np.uint8)
    assert np.abs(normalise(patch).astype(int) - naive(patch)).max() <= 1


def test_one_tissue_from_two_laboratories_takes_the_targets_colours():
    amounts = tissue(1)
    truth = stained(amounts * TARGET_AMOUNTS / np.percentile(amounts, 99, (0, 1)), TARGET_STAINS)
    for patch in (stained(amounts, ONE_LAB), stained(amounts * (1.5, 0.8), ANOTHER_LAB, white=225)):
        assert np.abs(patch.astype(int) - truth).mean() > 15
        assert np.abs(normalise(patch).astype(int) - truth).mean() < 3


@pytest.mark.filterwarnings("error")
def test_a_patch_without_two_stains_is_left_as_it_is():
    speck = np.zeros((96, 96, 2))
    speck[:8, :8] = tissue(2, 8)
    flat = [np.full((96, 96, 3), rgb, np.uint8) for rgb in (0, 255, (225, 130, 175))]
    for patch in (*flat, stained(tissue(2) * (0, 1), ONE_LAB), stained(speck, ONE_LAB)):
        assert np.array_equal(normalise(patch), patch)
