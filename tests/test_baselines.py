from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import cosine_similarity, softplus

from core.evaluation.metrics import auc
from core.features.bags import Bag, InMemory
from core.heads.baselines import fitting, gated, transmil
from core.heads.baselines.fitting import BASELINES, fit_baseline, neighbours_together
from core.heads.fitting import inner_task
from core.patches.order import along_curve, even_order
from core.progress import QUIET
from tests.cohorts import bags_of

SIZES = torch.tensor([1, 30, 3, 17])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def narrow(monkeypatch):
    monkeypatch.setattr(transmil, "WIDTH", 64)


def planted(count, seed):
    """Every other bag has one odd patch, and all have the same mean."""
    random, positive = np.random.default_rng(seed), np.arange(count) % 2 == 0
    features = [random.normal(size=(random.integers(6, 16), 4)) for _ in positive]
    for rows, marked in zip(features, positive, strict=True):
        rows[random.integers(len(rows)), :2] += 7 * marked
    return bags_of([(rows - rows.mean(0)).astype(np.float32) for rows in features]), positive


def fitted(name, bags, positive, monkeypatch, epochs):
    build, schedule = BASELINES[name]
    monkeypatch.setitem(BASELINES, name, (build, replace(schedule, epochs=epochs, min_steps=0)))
    return fit_baseline(name, bags, inner_task(positive, [np.arange(len(bags))], 0, "cpu", QUIET))


@pytest.mark.parametrize("name", BASELINES)
def test_it_finds_a_patch_that_the_mean_hides(name, monkeypatch, narrow):
    baseline = fitted(name, *planted(48, 0), monkeypatch, epochs=12)
    bags, positive = planted(60, 1)
    assert auc(positive, baseline.probabilities(bags, QUIET)) > 0.9


@pytest.mark.parametrize("name", BASELINES)
def test_a_bag_scores_alike_alone_and_among_others(name):
    network, rows = BASELINES[name][0](6).eval(), torch.randn(int(SIZES.sum()), 6)
    alone = [network(bag, torch.tensor([len(bag)])) for bag in rows.split(SIZES.tolist())]
    assert torch.allclose(network(rows, SIZES), torch.cat(alone), atol=1e-5)
    network.train().losses((rows, SIZES), SIZES > 5, softplus).sum().backward()
    assert all(value.grad.isfinite().all() for value in network.parameters())


def test_a_step_in_several_passes_is_the_same_step(monkeypatch):
    monkeypatch.setattr(gated, "mask_top", lambda scores, _: scores)
    bags, positive = planted(24, 0)
    whole = fitted("acmil", bags, positive, monkeypatch, 2).probabilities(bags, QUIET)
    monkeypatch.setattr(fitting, "PASS_ROWS", 25)
    parted = fitted("acmil", bags, positive, monkeypatch, 2).probabilities(bags, QUIET)
    assert parted == pytest.approx(whole, abs=1e-3)


def test_a_large_bag_is_sampled_evenly_with_neighbours_together():
    xy = np.argwhere(np.random.default_rng(0).random((120, 120)) < 0.8)
    place = along_curve(xy, 1).argsort()
    bag = Bag([InMemory(place[even_order(xy, 1), None])])
    assert neighbours_together(bag, 20_000, None)[:, 0].tolist() == list(range(len(xy)))
    for random in (None, np.random.default_rng(0)):
        steps = np.diff(neighbours_together(bag, 512, random)[:, 0])
        assert len(steps) == 511
        assert 0 < steps.min() <= steps.max() < 4 * len(xy) / 512


def test_clam_calls_its_most_attended_patches_in_and_its_least_out():
    scores, logits = torch.randn(51), torch.randn(4, 51)
    expected = [0.0]
    for bag, (start, stop, count) in enumerate([(1, 31, 8), (31, 34, 1), (34, 51, 8)], start=1):
        ranked = logits[bag, start:stop][scores[start:stop].argsort()]
        truth = torch.tensor([0.0, 1.0]).repeat_interleave(count)
        expected.append(float(cross_entropy(torch.cat([ranked[:count], ranked[-count:]]), truth)))
    assert gated.instance_losses(scores, logits, SIZES).tolist() == pytest.approx(expected)

    network = gated.Clam(6)
    network.losses((torch.randn(51, 6), SIZES), SIZES > 0, softplus).sum().backward()
    assert network.instances.weight.grad.any(1).tolist() == [False, True]


def test_dtfd_deals_each_patch_to_one_of_four_even_pseudo_bags():
    member = gated.pseudo_bags(SIZES, fixed=False)
    assert member.sum(0).equal(gated.membership(SIZES).long())
    assert member.sum(2).T.tolist() == [[1, 0, 0, 0], [8, 8, 7, 7], [1, 1, 1, 0], [5, 4, 4, 4]]
    assert not member.equal(gated.pseudo_bags(SIZES, fixed=False))


def test_dtfd_s_second_tier_does_not_train_its_first():
    network = gated.Dtfd(6)
    network(torch.randn(51, 6), SIZES).sum().backward()
    trained = {name for name, value in network.named_parameters() if value.grad is not None}
    assert {name.split(".")[0] for name in trained} == {"attend_again", "classify_again"}


def test_acmil_masks_six_of_each_branch_s_top_ten_and_only_in_training():
    scores = gated.within(torch.randn(5, 51), gated.membership(SIZES)[:, None])
    masked = gated.mask_top(scores, SIZES) != scores
    assert masked.sum(2).tolist() == [[0] * 5, [6] * 5, [1] * 5, [6] * 5]
    assert scores.argsort(2, descending=True).argsort(2)[masked].max() == 9

    network, rows = gated.Acmil(6), torch.randn(51, 6)
    assert not network(rows, SIZES).equal(network(rows, SIZES))
    assert network.eval()(rows, SIZES).equal(network(rows, SIZES))


def test_acmil_measures_how_alike_its_branches_are():
    maps = torch.rand(1, 5, 20)
    pairs = [
        cosine_similarity(*maps[0, pair], dim=0) for pair in torch.combinations(torch.arange(5))
    ]
    assert float(gated.likeness(maps)) == pytest.approx(np.mean(pairs))


def test_nystrom_attention_is_near_exact_where_neighbours_are_alike():
    def error(query, key, value):
        truth = (query @ key.mT / 4).softmax(2) @ value
        return float((transmil.attend(query, key, value, 32) - truth).norm() / truth.norm())

    tokens = 2 * torch.randn(2, 32, 16)[:, torch.arange(1001) * 32 // 1001]
    tokens = tokens + 0.05 * torch.randn_like(tokens)
    assert 0 < error(tokens, tokens, tokens) < 0.05
    assert error(*[tokens[:, torch.randperm(1001)]] * 3) > 0.5
    assert error(*torch.randn(3, 2, 32, 16)) < 1e-5


def test_the_iteration_reaches_the_pseudo_inverse():
    matrix = (torch.randn(2, 12, 12) + 4 * torch.eye(12)).softmax(2)
    assert torch.allclose(transmil.pseudo_inverse(matrix), matrix.pinverse(), atol=1e-3)


def test_transmil_s_shortcuts_give_what_the_plain_layers_do():
    counts = [2, 10, 50]
    block, positions, tokens = transmil.Block().eval(), transmil.Positions(), torch.randn(62, 512)
    whole = block(tokens, counts)
    assert torch.allclose(block.class_tokens(tokens, counts), whole[[0, 2, 12]], atol=1e-5)
    for value in (torch.randn(8, count, 64) for count in counts):
        assert torch.allclose(block._convolved(value), block.nearby(value), atol=1e-5)
    square = tokens[13:].T.reshape(512, 7, 7)
    plain = square + sum(layer(square) for layer in positions.children())
    assert torch.allclose(positions(tokens, counts)[13:], plain.flatten(1).T, atol=1e-5)
    assert positions(tokens, counts)[12].equal(tokens[12])


def test_a_site_of_one_class_never_calibrates_a_single_network(monkeypatch):
    bags, positive = planted(48, 0)
    patients = np.arange(48)
    sites = np.where(positive, patients // 24, 2 + patients // 24)
    for groups in (sites, np.where(patients < 12, 9 + positive, patients % 8 // 2)):
        for seed in range(10):
            task = inner_task(positive, [groups, patients], seed, "cpu", QUIET)
            assert 0.25 <= positive[task.lone_split.test].mean() <= 0.75
    build, schedule = BASELINES["clam"]
    monkeypatch.setitem(BASELINES, "clam", (build, replace(schedule, epochs=1, min_steps=0)))
    model = fit_baseline("clam", bags, inner_task(positive, [sites, patients], 0, "cpu", QUIET))
    assert model.probabilities(bags, QUIET).mean() == pytest.approx(0.5, abs=0.2)
