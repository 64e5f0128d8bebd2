import numpy as np
import pytest
import torch
from sklearn.metrics import adjusted_rand_score

from core.progress import Progress
from core.prototypes import discovery, grouping
from core.prototypes.discovery import find_prototypes, weed
from core.prototypes.grouping import Groups
from core.prototypes.prototypes import Prototypes
from core.prototypes.settings import DiscoveryError, DiscoverySettings
from core.prototypes.summary import SummaryAccumulator

DEFAULT = DiscoverySettings()


def planted(rows, width, shares, *, apart=1.5, seed=0):
    """Gaussian clusters of unit spread, in features of unequal offsets and units."""
    random = np.random.default_rng(seed)
    shares = np.ones(shares) if isinstance(shares, int) else np.array(shares)
    kinds = np.searchsorted(shares.cumsum() / shares.sum(), (np.arange(rows) + 0.5) / rows)
    points = random.normal(0, apart, (len(shares), width))[kinds]
    points += random.normal(size=points.shape)
    return ((points + random.normal(0, 9, width)) * random.uniform(1, 3, width)).astype("f4"), kinds


def recovery(found, features, kinds):
    return adjusted_rand_score(kinds, found.prototypes.assign(features)[0])


@pytest.fixture(scope="module")
def four():
    features, kinds = planted(400, 48, [4, 3, 2, 1])
    return features, kinds, find_prototypes(features, DEFAULT)


@pytest.mark.parametrize(
    ("rows", "width", "shares", "apart"),
    [
        (20, 64, 2, 1.5),
        (30, 384, 3, 1.5),
        (60, 64, 4, 1.5),
        (200, 1, 2, 60),
        (300, 2, 3, 40),
        (600, 96, [80, 15, 5], 1.5),
        (600, 96, 2, 1.5),
        (1000, 96, 16, 1.5),
    ],
)
def test_planted_clusters_are_found_with_their_number(rows, width, shares, apart):
    features, kinds = planted(rows, width, shares, apart=apart)
    found = find_prototypes(features, DEFAULT)
    assert found.prototypes.count == kinds.max() + 1
    assert recovery(found, features, kinds) > 0.95
    assert not found.warnings


def test_prototypes_are_numbered_by_falling_share(four):
    features, kinds, found = four
    assert found.prototypes.assign(features)[0].tolist() == kinds.tolist()
    assert found.shares == pytest.approx([0.4, 0.3, 0.2, 0.1])


def test_the_latent_has_unit_variance_around_its_prototypes(four):
    features, _, found = four
    accumulator = SummaryAccumulator(found.prototypes.centres)
    accumulator.add(found.prototypes.embed(torch.tensor(features)))
    summary = accumulator.summary()
    assert summary.pi.tolist() == pytest.approx(found.shares, abs=0.01)
    assert float(summary.pi @ summary.sigma.mean(1)) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("count", [2, 4, 7, 50])
def test_a_fixed_number_is_kept(four, count):
    features, kinds, _ = four
    found = find_prototypes(features, DiscoverySettings(prototypes=count))
    assert len(set(found.prototypes.assign(features)[0])) == found.prototypes.count == count
    assert count != 4 or recovery(found, features, kinds) == 1


@pytest.mark.parametrize(
    ("settings", "width"),
    [
        (DiscoverySettings(vae="none"), 48),
        (DiscoverySettings(latent_ratio=0.25), 12),
    ],
)
def test_other_latents_find_the_clusters_too(four, settings, width):
    features, kinds, _ = four
    found = find_prototypes(features, settings)
    assert found.prototypes.centres.shape[1] == width
    assert recovery(found, features, kinds) > 0.95


def test_the_paper_recipe_finds_clusters_in_a_larger_sample():
    features, kinds = planted(700, 32, 4, apart=3)
    found = find_prototypes(features - features.mean(0), DiscoverySettings.paper())
    assert found.prototypes.centres.shape[1] == 16
    assert recovery(found, features - features.mean(0), kinds) > 0.95


def test_a_subsample_reaches_every_part_of_sorted_rows(monkeypatch):
    monkeypatch.setattr(discovery, "MAX_PATCHES", 400)
    monkeypatch.setattr(grouping, "MAX_ROWS", 300)
    features, kinds = planted(9000, 24, [5, 3, 2])
    found = find_prototypes(features, DEFAULT)
    assert recovery(found, features, kinds) > 0.99
    assert found.shares == pytest.approx([0.5, 0.3, 0.2], abs=0.002)


@pytest.mark.parametrize("recipe", [{}, {"vae": "paper"}, {"mixture": "paper"}])
def test_the_seed_alone_decides_the_result(recipe):
    features = np.random.default_rng(0).normal(size=(150, 6)).astype("f4")
    features[:75] += 3
    features.flags.writeable = False
    states = torch.get_rng_state(), np.random.get_state()[1].copy()
    first, again, other = (
        find_prototypes(features, DiscoverySettings(seed=seed, **recipe)).prototypes.to_arrays()
        for seed in (1, 1, 2)
    )
    assert all(np.array_equal(first[name], again[name]) for name in first)
    assert not np.array_equal(first["weight.0"], other["weight.0"])
    assert torch.get_rng_state().equal(states[0])
    assert np.array_equal(np.random.get_state()[1], states[1])


def test_arrays_bring_back_the_same_prototypes(four):
    features = four[0]
    prototypes = find_prototypes(features, DiscoverySettings(4, vae="paper")).prototypes
    restored = Prototypes.from_arrays(prototypes.to_arrays()).to("cpu")
    for ours, theirs in zip(prototypes.assign(features), restored.assign(features), strict=True):
        assert np.array_equal(ours, theirs)
    with pytest.raises(DiscoveryError, match="need 48 features"):
        restored.assign(features[:, 1:])


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_constant_features_are_ignored(four, dtype):
    features, kinds, _ = four
    features = np.hstack([features, np.tile([0, 0.1, 777.7], (len(features), 1))]).astype(dtype)
    assert recovery(find_prototypes(features, DEFAULT), features, kinds) == 1


def test_asking_for_more_than_there_are_is_reported():
    features = np.repeat(planted(3, 16, 3)[0], 30, axis=0)
    found = find_prototypes(features, DiscoverySettings(prototypes=5))
    assert found.shares == pytest.approx([1 / 3] * 3)
    assert any("Only 3 of 5" in warning for warning in found.warnings)
    assert find_prototypes(features, DEFAULT).prototypes.count == 3


def test_duplicate_and_empty_centres_are_dropped_and_reported():
    latents = torch.tensor([[-0.1], [0.1], [4.9], [5.0], [5.1]])
    groups = Groups(torch.tensor([[0.0], [90.0], [5.0], [0.01]]))
    centres, sizes, [warning] = weed(latents, groups, min_gap=0.05)
    assert (centres.tolist(), sizes) == ([[5.0], [0.0]], [3, 2])
    assert "1 duplicate and 1 empty" in warning


def test_a_prototype_that_takes_nearly_everything_is_reported():
    found = find_prototypes(planted(400, 32, [95, 5], apart=3)[0], DEFAULT)
    assert any("95%" in warning for warning in found.warnings)


def test_noise_is_reported_as_having_no_clear_patterns():
    found = find_prototypes(planted(500, 32, 1)[0], DEFAULT)
    assert any("no clear patterns" in warning for warning in found.warnings)


@pytest.mark.parametrize(
    ("features", "words"),
    [
        (np.eye(19), "at least 20 patches"),
        (np.zeros((0, 8)), "at least 20 patches"),
        (np.zeros(40), "one row"),
        (np.zeros((40, 0)), "one row"),
        (np.full((40, 8), 0.3), "too alike"),
        *((np.diag([1] * 39 + [bad]), "not finite") for bad in (np.nan, -np.inf, 1e30)),
    ],
)
def test_unusable_features_are_refused(features, words):
    with pytest.raises(DiscoveryError, match=words):
        find_prototypes(features, DEFAULT)


@pytest.mark.parametrize("stage", [discovery.LEARNING, discovery.GROUPING])
def test_each_stage_can_be_stopped_midway(four, stage):
    class Stopper(Progress):
        calls = 0

        def update(self, name, done=0, total=0):
            self.calls += name == stage
            if self.calls > 6:
                raise InterruptedError

    with pytest.raises(InterruptedError):
        find_prototypes(four[0], DEFAULT, progress=Stopper())
