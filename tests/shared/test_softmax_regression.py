import pytest
import torch
from sklearn.linear_model import LogisticRegression

from mcbm.softmax_regression import fit_softmax, logits_of


@pytest.fixture
def problem():
    generator = torch.Generator().manual_seed(0)
    inputs = torch.randn(300, 6, generator=generator)
    return inputs, (inputs[:, :4] + torch.randn(300, 4, generator=generator)).argmax(1)


def test_it_agrees_with_scikit_learn(problem):
    inputs, labels = problem
    ours = fit_softmax(inputs, labels, torch.zeros(4, 7), decay=0.01, iterations=200)
    theirs = LogisticRegression(C=1 / (0.01 * 300), tol=1e-8).fit(inputs, labels).predict_proba(inputs)

    assert logits_of(inputs, ours.coefficients).softmax(1).numpy() == pytest.approx(theirs, abs=2e-3)
    assert ours.residual < 1e-3


def test_only_free_coefficients_move(problem):
    free = torch.rand(4, 7, generator=torch.Generator().manual_seed(1)) < 0.5

    assert torch.equal(fit_softmax(*problem, torch.zeros(4, 7), 0.01, 50, free).coefficients != 0, free)
