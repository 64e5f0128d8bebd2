import numpy as np
import pytest

from core.geometry import Box
from core.patches.batches import in_batches
from core.patches.order import Waiting, along_curve, even_order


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


@pytest.mark.parametrize("seed", range(20))
def test_visible_patches_go_first_and_the_rest_fill_the_batch_as_the_view_moves(seed):
    random = np.random.default_rng(seed)
    xy = lattice(np.ones((12, 12)))
    left = random.permutation(len(xy))[:120].tolist()
    waiting, box = Waiting(xy, np.array(left), side_px=7), None

    def is_hidden(index):
        x, y = xy[index]
        return not (box and box.left - 7 < x < box.right and box.top - 7 < y < box.bottom)

    while left:
        if random.random() < 0.4:
            x, y = random.integers(-30, 50, 2).tolist()
            box = Box(x, y, x + 25, y + 30) if random.random() < 0.8 else None
        size = int(random.integers(1, 10))
        expected = sorted(left, key=is_hidden)[:size]
        assert waiting.take(size, box).tolist() == expected
        left = [index for index in left if index not in expected]
    assert len(waiting.take(5, Box(-99, -99, 99, 99))) == 0


@pytest.mark.parametrize("size", [1, 7, 8, 64, 1000])
def test_runs_of_any_length_become_full_batches(size):
    runs = np.split(np.arange(300), np.sort(np.random.default_rng(size).integers(0, 300, 40)))
    batches = list(in_batches(((run, -run) for run in runs), size))
    assert [indices.tolist() for indices, _ in batches] == [
        list(range(start, min(300, start + size))) for start in range(0, 300, size)
    ]
    assert all((patches == -indices).all() for indices, patches in batches)
