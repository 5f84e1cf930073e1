import torch
from sklearn.linear_model import Ridge

from mcbm.numerics.ridge import ridge


def test_it_agrees_with_scikit_learn():
    inputs, targets = 3 * torch.randn(200, 12) + 5, torch.randn(200, 4)

    weight, bias = ridge(inputs, targets, 0.5)

    theirs = Ridge(0.5 * 200 * inputs.var(0, correction=0).mean().item()).fit(inputs.numpy(), targets.numpy())
    assert torch.allclose(weight, torch.from_numpy(theirs.coef_), atol=1e-5)
    assert torch.allclose(bias, torch.from_numpy(theirs.intercept_), atol=1e-4)
