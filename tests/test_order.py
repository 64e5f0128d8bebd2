import numpy as np
import pytest

from core.geometry import Box
from core.patches.order import along_curve, even_order, next_batch


def lattice(mask, side=7):
    return np.argwhere(mask)[:, ::-1] * side - 3 * side


def test_the_curve_only_steps_to_neighbours():
    xy = lattice(np.ones((16, 16)))
    steps = np.abs(np.diff(xy[along_curve(xy, 7)], axis=0)).sum(axis=1)
    assert (steps == 7).all()


@pytest.mark.parametrize("seed", range(20))
def test_every_patch_comes_once_whatever_order_it_was_found_in(seed):
    random = np.random.default_rng(seed)
    mask = random.random(random.integers(1, 40, 2)) < 0.5
    mask[0, 0] = True
    xy = lattice(mask)
    order = even_order(xy, 7)
    assert sorted(order) == list(range(len(xy)))
    shuffled = random.permutation(xy)
    assert (shuffled[even_order(shuffled, 7)] == xy[order]).all()


def test_any_start_is_a_better_sample_than_a_random_one():
    random = np.random.default_rng(0)
    rows, columns = np.indices((70, 90))
    xy = lattice((np.hypot(rows - 30, columns - 30) < 28) | (columns > 82))
    ordered = xy[even_order(xy, 7)]
    errors = []
    for count in random.integers(50, 1500, 200):
        inside = np.hypot(*(ordered - random.choice(xy)).T) < 120
        share = inside.mean()
        errors.append((inside[:count].mean() - share) ** 2 / (share * (1 - share) / count))
    assert np.mean(errors) < 0.3


def test_stripes_do_not_keep_step_with_the_order():
    xy = lattice(np.ones((64, 64)))
    first = xy[even_order(xy, 7)[:256]]
    assert (first // 7 % 2).mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.1)


def test_visible_patches_go_first_and_the_rest_fill_the_batch():
    xy = np.array([(0, 0), (10, 0), (20, 0), (30, 0), (40, 0)])
    waiting = np.array([False, True, True, True, True])
    batch = next_batch(xy, waiting, side_px=10, size=3, visible=Box(39, 0, 45, 5))
    assert batch.tolist() == [3, 4, 1]
