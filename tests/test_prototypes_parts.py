import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import norm
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import BayesianGaussianMixture

from core.progress import QUIET
from core.prototypes import vae
from core.prototypes.grouping import agreement, paper_prior
from core.prototypes.kmeans import lloyd
from core.prototypes.mixture import Fitting, Prior, fit_mixture, moments, weighted_totals
from core.prototypes.prototypes import Embedding
from core.prototypes.pruning import count_to_knee
from core.prototypes.settings import DiscoveryError, DiscoverySettings
from core.prototypes.summary import SummaryAccumulator


def idle():
    pass


def overlapping(rows=600, width=5):
    random = np.random.default_rng(0)
    kinds = random.choice(3, rows, p=[0.6, 0.3, 0.1])
    spreads = random.uniform(0.5, 1.5, (3, width))
    points = random.normal(0, 1.5, (3, width))[kinds] + random.normal(0, spreads[kinds])
    return points - points.mean(0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("steps", [1, 40])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("width", "count"), [(5, 8), (160, 40)], ids=["dense", "sparse"])
def test_the_mixture_takes_the_same_steps_as_scikit_learn(steps, dtype, width, count):
    points = overlapping(width=width)
    start = KMeans(count, n_init=1, random_state=0).fit(points).labels_
    reference = BayesianGaussianMixture(
        n_components=count,
        covariance_type="diag",
        weight_concentration_prior=0.05,
        max_iter=steps,
        tol=0,
        random_state=0,
    ).fit(points)
    rows = torch.tensor(points, dtype=dtype)
    prior = paper_prior(rows, 0.05)
    ours = fit_mixture(rows, torch.tensor(start), prior, Fitting(steps, tolerance=0), idle)

    error = 1e-4 if dtype == torch.float64 else 5e-3
    assert ours.weights().numpy() == pytest.approx(reference.weights_, abs=error)
    assert ours.means.numpy() == pytest.approx(reference.means_, abs=error)
    assert ours.variances.numpy() == pytest.approx(reference.covariances_, abs=error)
    assert (ours.counts == 0).any() == (width > 100)
    memberships = ours.memberships(moments(rows)).T.numpy()
    assert memberships == pytest.approx(reference.predict_proba(points), abs=error)


@pytest.mark.parametrize("sharpness", [1, 200])
def test_totals_are_a_matrix_product_even_with_empty_components(sharpness):
    generator = torch.Generator().manual_seed(0)
    rows, scores = (torch.randn(size, generator=generator) for size in ((90, 300), (50, 90)))
    scores[[0, 7, 49]] = -100
    memberships = (sharpness * scores).softmax(0)
    torch.testing.assert_close(weighted_totals(memberships, rows), memberships @ rows)


def test_a_row_weight_of_a_third_undoes_tripling_the_rows():
    rows, labels = torch.tensor(overlapping(90)), torch.arange(90) % 4
    prior = Prior(0.05, 4, 2 * rows.var(0))
    once = fit_mixture(rows, labels, prior, Fitting(10, 0), idle)
    thrice = fit_mixture(rows.repeat(3, 1), labels.repeat(3), prior, Fitting(10, 0, 1 / 3), idle)
    torch.testing.assert_close(thrice.counts, once.counts)
    torch.testing.assert_close(thrice.variances, once.variances)


def test_lloyd_ends_where_scikit_learn_does():
    points = overlapping()
    expected = KMeans(5, init=points[:5], n_init=1, tol=0).fit(points).labels_
    rows = torch.tensor(points)
    assert lloyd(rows, rows[:5], 300, idle).tolist() == expected.tolist()


@pytest.mark.parametrize("seed", range(5))
def test_agreement_is_the_adjusted_rand_index(seed):
    random = np.random.default_rng(seed)
    first = random.integers(seed + 1, size=80)
    second = np.where(random.random(80) < 0.2 * seed, random.integers(7, size=80), first)
    found = agreement(torch.tensor(first), torch.tensor(second))
    assert found == pytest.approx(adjusted_rand_score(first, second))


@pytest.mark.parametrize(
    ("heavy", "smoothing", "expected"),
    [
        ([0.3, 0.2, 0.2, 0.1, 0.1, 0.05], 1, 6),
        ([0.5, 0.3, 0.18, 0.01], 1, 3),
        ([0.99], 1, 2),
        ([0.1] * 9, 0, 9),
    ],
)
def test_the_knee_parts_heavy_weights_from_the_tail(heavy, smoothing, expected):
    light = 50 - len(heavy)
    weights = np.random.default_rng(0).permutation([*heavy, *[(1 - sum(heavy)) / light] * light])
    assert count_to_knee(weights, smoothing=smoothing) == expected


def test_strong_smoothing_moves_the_knee_into_the_tail():
    weights = np.pad([0.4, 0.3, 0.3], (0, 47))
    assert count_to_knee(weights, smoothing=30) > count_to_knee(weights, smoothing=1) == 3


def test_a_slide_summary_worked_by_hand():
    accumulator = SummaryAccumulator(torch.tensor([[0.0], [2.0]]))
    accumulator.add(torch.tensor([[0.0], [1.0], [3.0]]))
    summary = accumulator.summary()
    assert summary.pi.tolist() == pytest.approx([0.479757, 0.520243], abs=1e-6)
    assert summary.mu[:, 0].tolist() == pytest.approx([0.230933, 2.093652], abs=1e-6)
    assert summary.sigma[:, 0].tolist() == pytest.approx([0.639469, 1.128707], abs=1e-6)


def test_a_slide_summary_in_chunks_matches_a_naive_one():
    points = overlapping(50)
    centres = np.vstack([points[:3], np.full(5, 100)])
    accumulator = SummaryAccumulator(torch.tensor(centres))
    for chunk in torch.tensor(points).split([7, 0, 43]):
        accumulator.add(chunk)
    summary = accumulator.summary()

    memberships = np.array([softmax(norm.logpdf(point, centres).sum(1)) for point in points])
    for index, centre in enumerate(centres):
        weights, rows = [*memberships[:, index], 1], np.vstack([points, centre])
        mean = np.average(rows, 0, weights)
        variance = np.average((rows - mean) ** 2, 0, weights) + 1 / sum(weights)
        assert summary.pi[index].item() == pytest.approx(sum(weights) / 54)
        assert summary.mu[index].numpy() == pytest.approx(mean)
        assert summary.sigma[index].numpy() == pytest.approx(variance)


def test_the_linear_model_is_probabilistic_pca():
    points = overlapping(2000, 12)
    model = vae.principal_model(torch.tensor(points).float(), 2, QUIET)
    reference = PCA(2).fit(points)
    covariance = (model.decode.T * model.prior_variance) @ model.decode + model.noise * torch.eye(
        12
    )
    assert covariance.numpy() == pytest.approx(reference.get_covariance(), abs=0.01)


def test_adam_takes_the_steps_of_torchs_own():
    ours, theirs = (torch.arange(6.0).view(2, 3).requires_grad_() for _ in range(2))
    optimiser, reference = vae.Adam([ours]), torch.optim.Adam([theirs])
    for _ in range(20):
        optimiser.descend(ours.T.sin().sum())
        reference.zero_grad()
        theirs.T.sin().sum().backward()
        reference.step()
    torch.testing.assert_close(ours, theirs)


@pytest.fixture(scope="module")
def trained():
    """A VAE of a curve, which no linear model can follow, and its loss before training."""
    generator = torch.Generator().manual_seed(0)
    along = 4 * torch.rand(1500, 1, generator=generator)
    rows = torch.sin(along * torch.linspace(0.3, 2, 24) + torch.arange(24))
    rows = (rows - rows.mean(0)) / rows.std(0)
    model = vae.Vae(vae.principal_model(rows, 2, QUIET), vae.RESIDUAL, generator)
    before = model.held_out_loss(rows)
    vae.train(model, rows, vae.RESIDUAL, generator, QUIET)
    return model, rows, before


def test_the_networks_learn_what_pca_cannot(trained):
    model, rows, before = trained
    assert model.held_out_loss(rows) < 0.7 * before


@torch.no_grad()
def test_the_folded_encoder_gives_the_latent_mean_at_any_scale(trained):
    model, rows, _ = trained
    correction = model.encoder(rows)[:, :2]
    assert correction.std() > 0.01
    expected = rows @ model.linear.encode.T + correction
    mean, scale = torch.full((24,), 5.0), torch.full((24,), 2.0)
    embedding = Embedding(mean, scale, model.linear.encode, model.encoder.folded(2))
    assert embedding(2 * rows + 5).numpy() == pytest.approx(expected.numpy(), abs=1e-4)
    assert embedding.times(3)(2 * rows + 5).numpy() == pytest.approx(3 * expected.numpy(), abs=1e-4)


@torch.no_grad()
def test_the_paper_network_has_the_published_sizes_and_loss():
    rows = torch.randn(8, 1024, generator=torch.Generator().manual_seed(1))
    model = vae.Vae(vae.blank_model(rows, 512), vae.PAPER, torch.Generator()).eval()
    assert [len(weight) for weight in model.encoder.weights] == [768, 640, 2 * 512]
    assert [len(weight) for weight in model.decoder.weights] == [640, 768, 1024]
    mean, log_variance = model.encoder(rows).chunk(2, dim=1)
    draw = torch.randn(mean.shape, generator=torch.Generator().manual_seed(0))
    error = (model.decoder(mean + (log_variance / 2).exp() * draw) - rows).square().sum(1)
    divergence = -(1 + log_variance - mean.square() - log_variance.exp()).mean(1)
    assert model.held_out_loss(rows) == pytest.approx((error + divergence).mean().item(), rel=1e-5)


@pytest.mark.parametrize(
    "wrong", [{"prototypes": 1}, {"seed": -1}, {"latent_ratio": 0}, {"concentration": np.nan}]
)
def test_a_wrong_setting_is_named(wrong):
    with pytest.raises(DiscoveryError, match=next(iter(wrong))):
        DiscoverySettings(**wrong)
