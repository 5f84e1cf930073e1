import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy

from mcbm.errors import InputError
from mcbm.services.cbm_trainer.head import problem
from mcbm.services.cbm_trainer.head.elastic_net import ConvergenceWarning, elastic_net

pytestmark = pytest.mark.filterwarnings("error")


def objective_and_residual(scores, labels, head, alpha=0.99, penalty=1.0):
    """The objective and the KKT residual, by autograd in float64."""
    scores = scores.double()
    weight, bias = (part.double().clone().requires_grad_() for part in (head.weight, head.bias))
    smooth = cross_entropy(scores @ weight.T + bias, labels) + head.lam * (1 - alpha) / 2 * weight.square().sum()
    slope, bias_slope = torch.autograd.grad(smooth, (weight, bias))
    slope = slope - bias_slope[:, None] * scores.mean(0)
    weight, l1 = weight.detach(), head.lam * alpha * penalty
    violation = torch.where(weight == 0, (slope.abs() - l1).clamp(min=0), (slope + l1 * weight.sign()).abs())
    spread = scores.std(0)
    residual = max((violation / spread.where(spread > 0, 1)).max(), bias_slope.abs().max())
    return float(smooth.detach() + (l1 * weight.abs())[weight != 0].sum()), float(residual)


@pytest.mark.parametrize("alpha", [0.5, 0.99])
def test_it_finds_the_head_that_scikit_learn_finds(draw, alpha):
    scores, labels = draw(150, 10, 4)
    scores = scores.double().numpy()
    reference = LogisticRegression(
        C=1 / (0.02 * 150), l1_ratio=alpha, solver="saga", tol=1e-9, max_iter=50_000, random_state=0
    ).fit(scores, labels.numpy())

    head = elastic_net(scores, labels.numpy(), 0.02, alpha=alpha, tolerance=1e-10)

    assert head.weight.dtype == torch.float64
    np.testing.assert_allclose(head.weight, reference.coef_, atol=1e-4)
    np.testing.assert_allclose(head.bias, reference.intercept_, atol=1e-4)
    assert ((head.weight != 0).numpy() == (reference.coef_ != 0)).all()


HARD_CASES = {
    "correlated": lambda x, y: (x, y),
    "rectified": lambda x, y: ((x - 1).relu(), y),
    "far from zero": lambda x, y: (x + 30, y),
    "mixed units": lambda x, y: (x * torch.logspace(-2, 2, x.shape[1]), y),
    "repeated and constant concepts": lambda x, y: (torch.cat([x, x, torch.full_like(x[:, :1], 0.3)], 1), y),
    "separable": lambda x, y: (torch.cat([x, torch.eye(10)[y]], 1), y),
    "60 to 1": lambda x, y: (x, y.where(torch.arange(len(y)) < 100, 0)),
    "one image a class": lambda x, y: (x[:10], y[:10]),
    "two classes": lambda x, y: (x, y % 2),
    "one concept": lambda x, y: (x[:, :1], y),
}


@pytest.mark.parametrize("case", HARD_CASES)
def test_hard_problems_are_solved_quickly_and_reported_truly(draw, case):
    scores, labels = HARD_CASES[case](*draw(700, 60, 10))

    head = elastic_net(scores, labels, 0.003)

    objective, residual = objective_and_residual(scores, labels, head)
    assert head.converged
    assert head.iterations < 400
    assert residual < 1.1e-4
    assert head.residual == pytest.approx(residual, abs=5e-6)
    assert head.objective == pytest.approx(objective, abs=1e-5)


@given(
    classes=st.integers(2, 6),
    concepts=st.integers(1, 20),
    images=st.integers(6, 80),
    lam=st.sampled_from([1e-3, 0.02, 0.3]),
    alpha=st.sampled_from([0, 0.5, 0.99, 1]),
    seed=st.integers(0, 1000),
)
def test_any_small_problem_meets_the_optimality_conditions(draw, classes, concepts, images, lam, alpha, seed):
    scores, labels = draw(images, concepts, classes, seed=seed)

    assert objective_and_residual(scores, labels, elastic_net(scores, labels, lam, alpha=alpha), alpha)[1] < 1.1e-4


def test_weights_appear_just_under_the_largest_lam(draw):
    scores, labels = draw()
    scores, labels = scores.relu(), labels.clamp(max=2)
    top = problem.Problem(scores, labels).largest_lam(0.99)

    empty = elastic_net(scores, labels, 1.01 * top)

    assert not empty.weight.any()
    assert empty.bias.softmax(0).tolist() == pytest.approx([0.2, 0.2, 0.6])
    assert elastic_net(scores, labels, 0.99 * top).weight.any()


def test_a_sample_weight_counts_an_image_that_many_times(draw):
    scores, labels = draw()
    scores, counts = scores.double(), torch.arange(300) % 3

    weighted = elastic_net(scores, labels, 0.01, sample_weight=counts, tolerance=1e-9)
    repeated = elastic_net(scores.repeat_interleave(counts, 0), labels.repeat_interleave(counts), 0.01, tolerance=1e-9)

    torch.testing.assert_close(weighted.weight, repeated.weight, atol=1e-4, rtol=0)
    assert weighted.objective == pytest.approx(repeated.objective)


def test_a_penalty_frees_scales_or_holds_each_weight(draw):
    scores, labels = draw()
    penalty = torch.tensor([0, 0.5, 2, torch.inf]).repeat(5, 5)
    start = elastic_net(scores, labels, 0.001)
    assert start.weight[penalty.isinf()].any()

    head = elastic_net(scores, labels, 0.01, penalty=penalty, start=start)

    assert not head.weight[penalty.isinf()].any()
    assert head.weight[penalty == 0].all()
    objective, residual = objective_and_residual(scores, labels, head, penalty=penalty.double())
    assert residual < 1.1e-4
    assert head.objective == pytest.approx(objective, abs=1e-5)


def test_weights_stay_held_at_zero_without_any_lam(draw):
    penalty = torch.tensor([1, torch.inf]).repeat(5, 10)

    head = elastic_net(*draw(), 0, penalty=penalty)

    assert torch.equal(head.weight == 0, penalty.isinf())


def test_starting_from_the_optimum_takes_no_step_and_changes_no_input(draw):
    scores, labels = draw()
    scores = scores.relu()
    solved = elastic_net(scores, labels, 0.01, tolerance=1e-5)
    before = scores.clone(), solved.weight.clone()

    assert elastic_net(scores, labels, 0.01, start=solved).iterations == 0
    assert elastic_net(scores, labels, 0.005, start=solved).iterations > 0
    torch.testing.assert_close((scores, solved.weight), before, atol=0, rtol=0)


def test_a_class_without_images_is_never_predicted(draw):
    scores, labels = draw()

    head = elastic_net(scores, labels, 0.01, classes=7)

    assert head.weight.shape == (7, 20)
    assert (scores @ head.weight.T + head.bias).softmax(1)[:, 5:].max() < 1e-6


def test_chunks_that_are_not_kept_give_the_same_head(draw, monkeypatch):
    scores, labels = draw(900, 40, 8)
    whole = elastic_net(scores, labels, 0.02)
    monkeypatch.setattr("mcbm.numerics.sparse_linear.CPU_CHUNK_ELEMENTS", 1)
    monkeypatch.setattr(problem, "KEPT_BYTES", 1000)

    chunked = elastic_net(scores, labels, 0.02)

    assert chunked.objective == pytest.approx(whole.objective, abs=1e-5)
    assert objective_and_residual(scores, labels, chunked)[1] < 1.1e-4


def test_running_out_of_iterations_is_not_silent(draw):
    with pytest.warns(ConvergenceWarning, match="after 3 iterations.*max_iterations"):
        head = elastic_net(*draw(), 0.001, max_iterations=3)

    assert (head.converged, head.iterations) == (False, 3)


def test_a_tolerance_beyond_float32_ends_early_and_says_so(draw):
    with pytest.warns(ConvergenceWarning, match="float64"):
        head = elastic_net(*draw(), 0.01, tolerance=1e-13)

    assert head.residual < 1e-6
    assert head.iterations < 1000


def test_lists_half_precision_and_tensors_with_gradients_are_accepted():
    scores, labels = torch.tensor([[-1.0], [-2.0], [1.0], [2.0]]), [0, 0, 1, 1]
    expected = elastic_net(scores, labels, 0.1).weight

    for same in (scores.tolist(), scores.bfloat16(), scores.long(), scores.clone().requires_grad_()):
        torch.testing.assert_close(elastic_net(same, labels, 0.1).weight.float(), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scores": [[0.0], [float("nan")], [1.0]]}, "`scores` holds NaN"),
        ({"scores": [[0.0], [float("inf")], [1.0]]}, "`scores` holds NaN or infinite"),
        ({"scores": [0.0, 1.0, 2.0]}, r"shape \(3,\).*\(images, concepts\)"),
        ({"scores": np.zeros((0, 2))}, "is empty"),
        ({"scores": [[0.0], [1.0, 2.0], [1.0]]}, "not a rectangular array"),
        ({"labels": [0, 1]}, r"\(3 images\)"),
        ({"labels": ["a", "b", "a"]}, "array of numbers"),
        ({"labels": [0, 0.5, 1]}, "whole numbers"),
        ({"labels": [0, -1, 1]}, "holds -1"),
        ({"labels": [0, 1, 10**12]}, "class indices"),
        ({"labels": [1, 1, 1]}, "one class"),
        ({"classes": 2}, "holds 2, but there are 2 classes"),
        ({"lam": -1}, "`lam` is -1"),
        ({"lam": float("nan")}, "`lam` is nan"),
        ({"alpha": 2}, "`alpha` is 2"),
        ({"sample_weight": [1, -1, 1]}, "negative"),
        ({"penalty": [[1.0]]}, r"\(3 classes, 1 concepts\)"),
        ({"penalty": [[1.0], [-1.0], [1.0]]}, "negative or NaN"),
        ({"tolerance": -1}, "`tolerance` is -1"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(InputError, match=message):
        elastic_net(**{"scores": [[0.0], [1.0], [2.0]], "labels": [0, 1, 2], "lam": 0.1, **change})


@pytest.mark.cuda
def test_cuda_reaches_the_same_objective(draw):
    scores, labels = draw(700, 60, 10)

    head = elastic_net(scores.cuda(), labels, 0.01)

    assert head.weight.is_cuda
    assert head.objective == pytest.approx(elastic_net(scores, labels, 0.01).objective, abs=1e-5)
