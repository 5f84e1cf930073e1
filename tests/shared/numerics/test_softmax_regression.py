import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import cross_entropy, one_hot

from mcbm.numerics.softmax_regression import SoftmaxRegression


@pytest.fixture
def problem():
    inputs = torch.randn(300, 40)
    return inputs, (inputs[:, :4] + torch.randn(300, 4)).argmax(1)


@pytest.mark.parametrize("soft", [False, True])
def test_it_agrees_with_scikit_learn(problem, soft):
    inputs, labels = problem
    targets = one_hot(labels).float() if soft else labels
    regression = SoftmaxRegression(zip(inputs.split(128), targets.split(128), strict=True), 4)
    ours = regression.fit(torch.zeros(4, 41), decay=0.01, iterations=200)
    theirs = LogisticRegression(C=1 / (0.01 * 300), tol=1e-8).fit(inputs, labels).predict_proba(inputs)

    assert regression.probabilities(ours.coefficients).T.numpy() == pytest.approx(theirs, abs=2e-3)
    assert ours.residual < 1e-3


@pytest.mark.parametrize("density", [0.1, 0.6])
def test_only_free_coefficients_move_and_their_slope_is_autograds(problem, density):
    (inputs, labels), free = problem, torch.rand(4, 41) < density
    regression = SoftmaxRegression([problem], 4)
    found = regression.fit(torch.ones(4, 41), 0.01, 3, free).coefficients
    slope = regression.slope(found, 0.01, free)
    weight = found.requires_grad_()[:, :-1]
    (cross_entropy(inputs @ weight.T + found[:, -1], labels) + 0.01 / 2 * weight.square().sum()).backward()

    assert torch.equal(found != 0, free)
    torch.testing.assert_close(slope, found.grad * free)
