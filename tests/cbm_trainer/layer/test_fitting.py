import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import average_precision_score, roc_auc_score

from mcbm.services.cbm_trainer.calibration import calibration_error, fit_scale, reliability
from mcbm.services.cbm_trainer.layer.checks import Opinion, examine
from mcbm.services.cbm_trainer.layer.cross_validation import choose_decays, try_decays
from mcbm.services.cbm_trainer.layer.evidence import average_precision, roc_auc, within_class_auc
from mcbm.services.cbm_trainer.layer.fitting import Axes, LayerSolver, fit_concepts
from mcbm.settings.run import LayerSettings

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def fit_validated(features, labels, **settings):
    axes, degrees = Axes(features), features.new_full(labels.shape, torch.nan)
    (fit,) = choose_decays([try_decays(axes.turn(features), axes, labels, degrees, LayerSettings(**settings))])
    return fit._replace(layer=axes.back(fit.layer))


@pytest.fixture
def problem():
    torch.manual_seed(0)
    features = torch.randn(600, 12) @ torch.randn(12, 12) * 5 + 3
    signal = (features - features.mean(0))[:, :3] / features.std(0)[:3] + 0.5 * torch.randn(600, 3)
    labels = (signal > torch.tensor([0, 1, 1.7])).to(torch.int8)
    return features, labels.masked_fill(torch.rand(600, 3) < 0.4, -1)


@pytest.mark.parametrize("device", DEVICES)
def test_each_concept_is_a_balanced_logistic_regression_on_its_labelled_images(problem, device):
    features, labels = problem
    logits = fit_concepts(features.to(device), labels.to(device), LayerSettings())(features.to(device)).cpu()
    scaled = features / (features - features.mean(0)).square().mean().sqrt()

    for concept in range(3):
        known = labels[:, concept] >= 0
        reference = LogisticRegression(C=1 / (0.03 * int(known.sum())), class_weight="balanced", tol=1e-8)
        expected = reference.fit(scaled[known], labels[known, concept]).decision_function(scaled)
        assert logits[:, concept].numpy() == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("device", DEVICES)
def test_a_concept_is_found_as_often_as_it_was_labelled_present(problem, device):
    features, labels = (part.to(device) for part in problem)
    layer = fit_validated(features, labels).layer

    assert ((layer(features) > 0) & (labels >= 0)).sum(0).tolist() == (labels == 1).sum(0).tolist()


def test_degrees_are_fitted_by_ridge_regression_on_the_images_that_have_one(problem):
    features, labels = problem
    degrees = (features[:, :1] / 20 + torch.randn(600, 1)).sigmoid().masked_fill(labels[:, :1] < 0, torch.nan)
    known, scaled = labels[:, 0] >= 0, features / (features - features.mean(0)).square().mean().sqrt()
    expected = Ridge(alpha=8 * 0.1 * int(known.sum())).fit(scaled[known], degrees[known, 0]).coef_
    axes = Axes(features)
    ours = axes.back(LayerSolver(axes.turn(features), axes, 400).fit_degrees(degrees, torch.tensor([0.1]))).weight[0]

    assert torch.cosine_similarity(ours, torch.tensor(expected, dtype=torch.float32), dim=0) > 0.9999


def test_out_of_fold_logits_do_not_remember_noise():
    torch.manual_seed(0)
    features, labels = torch.randn(150, 200), torch.randint(2, (150, 8), dtype=torch.int8)
    layer, unseen = fit_validated(features, labels, tune=False)

    assert roc_auc(layer(features), labels).mean() > 0.99
    assert roc_auc(unseen, labels).mean() == pytest.approx(0.5, abs=0.06)


@given(st.integers(0, 10_000))
def test_auc_and_average_precision_are_scikit_learns(seed):
    generator = torch.Generator().manual_seed(seed)
    scores, labels = torch.randn(40, 1, generator=generator), torch.randint(-1, 2, (40, 1), generator=generator)
    known = labels[:, 0] >= 0

    assert roc_auc(scores.round(), labels).item() == pytest.approx(roc_auc_score(labels[known], scores.round()[known]))
    assert average_precision(scores, labels).item() == pytest.approx(
        average_precision_score(labels[known], scores[known])
    )


@given(st.integers(0, 10_000))
def test_within_class_auc_counts_the_pairs_of_each_class(seed):
    generator = torch.Generator().manual_seed(seed)
    scores, labels, classes = (torch.randint(*ends, (120,), generator=generator) for ends in ((0, 6), (-1, 2), (0, 3)))
    pairs = (labels[:, None] == 1) & (labels == 0) & (classes[:, None] == classes)
    expected = ((scores[:, None] - scores).sign()[pairs].float().mean() + 1) / 2

    assert within_class_auc(scores[:, None].float(), labels[:, None], classes).item() == pytest.approx(expected.item())


def finding(scores, labels, classes, standing="model", independent=False):
    everywhere = torch.ones(len(labels), 1, dtype=torch.bool)
    opinion = Opinion("a judge", standing, torch.tensor([independent]), labels[:, None], everywhere, everywhere)
    return examine(scores[:, None], opinion, classes, torch.arange(len(labels)) % 4 == 0)[0]


def test_a_class_detector_is_exposed_within_classes():
    torch.manual_seed(0)
    classes = torch.arange(2000) // 200
    labels = ((classes == 0) & (torch.rand(2000) < 0.7)).long()
    detector, honest = (classes == 0) + 0.1 * torch.randn(2000), labels + 0.1 * torch.randn(2000)

    assert roc_auc(detector[:, None], labels[:, None]) > 0.98
    assert within_class_auc(detector[:, None], labels[:, None], classes) == pytest.approx(0.5, abs=0.1)
    assert finding(detector, labels, classes).doubts == ["it cannot be told apart from a detector of one class"]
    assert finding(honest, labels, classes).doubts == []


def test_test_images_give_the_evidence_but_never_the_decision():
    torch.manual_seed(0)
    classes, labels = torch.arange(400) % 5, torch.randint(2, (400,))
    wrong_on_test = torch.where(torch.arange(400) % 4 == 0, -labels, labels).float()
    result = finding(wrong_on_test, labels, classes)

    assert (result.failure, result.evidence.auc) == (None, 0)
    assert "does not follow" in finding(-wrong_on_test, labels, classes).failure


def test_a_general_model_cannot_vouch_for_specialist_images():
    labels = torch.arange(400) // 5 % 2

    assert "specialist" in finding(labels.float(), labels, torch.arange(400) % 5, "lay model").doubts[0]


def test_calibration_undoes_overconfidence():
    torch.manual_seed(0)
    logits = 2 * torch.randn(20_000, 4)
    labels = torch.multinomial(logits.softmax(1), 1)[:, 0]

    assert fit_scale(3 * logits, torch.eye(4)[labels]) == pytest.approx(1 / 3, rel=0.03)
    fair, bold = (reliability((x * logits).softmax(1).amax(1), logits.argmax(1) == labels) for x in (1, 3))
    assert calibration_error(fair) < 0.015 < 0.1 < calibration_error(bold)
