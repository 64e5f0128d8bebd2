import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from core.features.store import Layout
from core.heads.attention import AttentionHead, AttentionNetwork
from core.heads.blend import choose_blend
from core.heads.classifier import Classifier
from core.heads.fitting import fit_classifier
from core.heads.linear import regress
from core.heads.losses import bag_losses
from core.heads.settings import TrainingSettings
from core.patches.order import even_order
from core.pipeline.painter import Painter
from core.prototypes.discovery import find_prototypes
from core.prototypes.settings import DiscoverySettings
from core.study.slides import Slide
from tests.cohorts import bags_of, patients


@pytest.fixture(scope="module")
def prototypes():
    return find_prototypes(
        np.concatenate(patients(10)[0]), DiscoverySettings(prototypes=3)
    ).prototypes


def fit(prototypes, features, positive, **settings):
    groups = [np.arange(len(positive))]
    return fit_classifier(
        bags_of(features), positive, groups, prototypes, TrainingSettings(**settings)
    )


@pytest.fixture(scope="module")
def fitted(prototypes):
    cohort = patients(shift=1.5)
    return {
        head: fit(prototypes, *cohort, head=head) for head in ("linear", "attention", "prototype")
    }


def explain(classifier, features):
    return classifier.explain(classifier.patches(features))


@pytest.mark.parametrize("head", ["linear", "attention", "prototype"])
def test_each_head_learns_and_its_evidence_is_its_logit(fitted, head):
    stored = Classifier.from_arrays(fitted[head].prototypes, fitted[head].to_arrays())
    features, positive = patients(shift=1.5, seed=1)
    explained = [explain(stored, rows) for rows in features]
    assert roc_auc_score(positive, [one.logit for one in explained]) > 0.9
    assert len({one.baseline for one in explained}) == 1
    assert explained[0].logit == explain(fitted[head], features[0]).logit
    for one in explained:
        assert one.baseline + one.evidence.sum() == pytest.approx(one.logit, abs=1e-6)


@pytest.mark.parametrize("loss", ["weighted", "focal"])
def test_the_published_heads_blend_to_an_exact_sum_even_with_a_prototype_absent(prototypes, loss):
    features, positive = patients(24, rows=20, shift=3)
    classifier = fit(prototypes, features, positive, preset="paper", loss=loss)
    classifier.blend.weights.update(linear=0.3, attention=0.5, prototype=0.7)
    classifier.blend.centres.update(linear=1, attention=-2, prototype=3)
    one = explain(classifier, features[0][prototypes.assign(features[0])[0] != 0])
    assert one.baseline + one.evidence.sum() == pytest.approx(one.logit, abs=1e-6)


def test_the_stored_attention_head_is_the_network():
    torch.manual_seed(0)
    network, rows = AttentionNetwork(6, 16), torch.randn(30, 6)
    network(3 * rows + 1, torch.tensor([10, 5, 15]))
    head = AttentionHead(*(part[None] for part in network.eval().folded()))
    expected = network(rows, torch.tensor([12, 18])).tolist()
    for bag, logit in zip(rows.split([12, 18]), expected, strict=True):
        scores, logits = head.patch_values(bag)
        assert float((scores.softmax(0) * logits).sum()) == pytest.approx(logit, abs=1e-5)


@pytest.mark.parametrize(("loss", "weights"), [("cross-entropy", None), ("weighted", "balanced")])
def test_the_regression_is_scikit_learns(loss, weights):
    random = np.random.default_rng(0)
    rows = random.normal(size=(60, 8)) @ random.normal(size=(8, 8)) + 1
    positive, penalties = rows[:, 0] + 2 * random.normal(size=60) > 2, [1.0, 0.02]
    weight, bias = regress(*map(torch.tensor, (rows, positive, penalties)), loss=loss)
    for place, penalty in enumerate(penalties):
        peer = LogisticRegression(C=1 / (60 * penalty), class_weight=weights, tol=1e-9).fit(
            rows, positive
        )
        assert weight[:, place].numpy() == pytest.approx(peer.coef_[0], abs=2e-3)
        assert float(bias[place]) == pytest.approx(peer.intercept_[0], abs=5e-3)


def test_the_focal_loss_follows_its_formula():
    logits, positive = torch.logit(torch.tensor([0.9, 0.9])), torch.tensor([True, False])
    losses = bag_losses(logits, positive, kind="focal", prevalence=0.5)
    assert losses.tolist() == pytest.approx([-0.01 * np.log(0.9), -0.81 * np.log(0.1)], rel=1e-4)


def test_the_blend_leans_to_linear_and_is_calibrated():
    random = np.random.default_rng(0)
    truth = random.normal(-1, 2, 3000)
    positive = random.random(3000) < 1 / (1 + np.exp(-truth))
    noise = random.normal(size=3000)
    blend = choose_blend({"linear": 5 * truth + 3, "attention": noise}, positive)
    assert list(blend.weights) == ["linear"]
    assert blend.logit({"linear": np.array([3.0, 8])}) == pytest.approx([0, 1], abs=0.15)
    assert list(choose_blend({"linear": noise, "attention": truth}, positive).weights) == [
        "attention"
    ]
    assert choose_blend({"linear": -truth}, positive).weights["linear"] > 0


@pytest.mark.parametrize("flipped", [False, True])
def test_a_focus_of_two_percent_is_found_and_attended(prototypes, flipped):
    features, marked = patients(50, rows=200, focus=6)
    classifier = fit(prototypes, features, marked ^ flipped)
    features, marked = patients(40, rows=200, focus=6, seed=1)
    explained = [explain(classifier, rows) for rows in features]
    assert roc_auc_score(marked ^ flipped, [one.logit for one in explained]) > 0.95
    assert np.mean([one.attention[:4].sum() for one in explained[::2]]) > 0.7


def test_another_population_is_unfamiliar_and_its_own_is_not(fitted):
    features = patients(200, shift=1.5, seed=2)[0]
    own = list(map(fitted["linear"].unfamiliarity, bags_of(features)))
    assert np.mean(np.array(own) > 1) <= 0.05
    offset = np.random.default_rng(0).normal(size=24).astype(np.float32)
    assert fitted["linear"].unfamiliarity(*bags_of([features[0] + offset])) > 1


SLIDE = Slide("id", "name", None, None, None, None)


class Unwritten:
    def write(self, slide_map):
        pass


def running_slide(random):
    """Regions of each kind of tissue, with a signal that comes and goes over the slide."""
    plain, shifted = (
        patients(1, rows=900, shift=s, seed=random.integers(9999))[0][0] for s in (0, 3)
    )
    region, signal = (gaussian_filter(random.normal(size=(30, 30)), 3).ravel() for _ in range(2))
    by_kind = np.argsort(plain[:, 0])[np.argsort(np.argsort(region))]
    features = np.where((signal > 0)[:, None], shifted[by_kind], plain[by_kind])
    xy = 224 * np.argwhere(np.ones((30, 30)))
    order = even_order(xy, 224)
    return features[order], Layout(xy[order], 224, xy[:0], (), np.zeros(900, bool))


@pytest.mark.parametrize("head", ["linear", "prototype"])
def test_the_running_interval_covers_the_final_score_while_the_user_zooms(fitted, head):
    classifier, random, covered = fitted[head], np.random.default_rng(0), []
    for _ in range(150):
        features, layout = running_slide(random)
        zoomed = np.flatnonzero((layout.xy < 224 * 10).all(1))
        done = np.union1d(np.arange(random.integers(64, 600)), zoomed)
        painter = Painter(classifier.prototypes, classifier, Unwritten(), SLIDE)
        painter.paint(layout, done, features[done])
        call = painter.write(layout).summary["call"]
        assert call["positive"] is None
        covered.append(
            call["interval"][0] <= explain(classifier, features).probability <= call["interval"][1]
        )
    assert 0.9 <= np.mean(covered) <= 0.99


def test_there_is_no_running_score_where_attention_makes_the_call(fitted):
    features, layout = running_slide(np.random.default_rng(0))
    painter = Painter(fitted["attention"].prototypes, fitted["attention"], Unwritten(), SLIDE)
    painter.paint(layout, np.arange(800), features[:800])
    running = painter.write(layout)
    assert running.summary["call"] is None
    assert np.isnan(running.arrays["attention"]).sum() == 100
