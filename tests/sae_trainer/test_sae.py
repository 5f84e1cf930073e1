import itertools

import pytest
import torch
from torch.nn.functional import normalize

from mcbm.progress import Silent
from mcbm.services.sae_trainer.pruning import Validation, prune
from mcbm.services.sae_trainer.training import Sae, _backward, train_sae

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def planted(scale=1.0):
    """Features that are sums of about 3 out of 24 known directions."""
    generator = torch.Generator().manual_seed(0)
    directions = normalize(torch.randn(24, 64, generator=generator), dim=1)
    codes = (torch.rand(2000, 24, generator=generator) < 1 / 8) * (1 + torch.rand(2000, 24, generator=generator))
    return scale * (codes @ directions + 0.5), directions


def train(features, active_units):
    batches, generator = itertools.cycle(features.split(250)), torch.Generator().manual_seed(0)
    return train_sae(
        batches, features, units=48, active_units=active_units, steps=600, generator=generator, progress=Silent()
    ).sae


@pytest.mark.parametrize("device", DEVICES)
def test_it_finds_the_directions_that_the_features_are_made_of(device):
    features, directions = planted()
    sae = train(features.to(device), 4)
    error = sae.decode(sae.encode(features.to(device))).cpu() - features

    assert (directions @ sae.decoder.cpu().T).amax(1).mean() > 0.95
    assert error.square().sum() < 0.15 * (features - features.mean(0)).square().sum()
    assert sae.decoder.norm(dim=1).cpu() == pytest.approx(torch.ones(48), abs=1e-4)


@pytest.mark.parametrize(("scale", "active_units"), [(0.001, 2), (1000, 2), (1, 4)])
def test_it_steers_to_the_wanted_sparsity_at_any_scale(scale, active_units):
    features, _ = planted(scale)
    active = train(features, active_units).encode(features).count_nonzero() / len(features)

    assert active == pytest.approx(active_units, rel=0.1)


def test_the_written_out_gradients_are_those_of_autograd():
    torch.manual_seed(0)
    features, sae = (
        torch.randn(20, 6),
        Sae(torch.randn(9, 6), torch.randn(9), normalize(torch.randn(9, 6)), torch.randn(6)),
    )
    free = Sae(*(part.clone().requires_grad_() for part in sae))
    hidden = ((features - free.decoder_bias) @ free.encoder.T + free.encoder_bias).relu()
    error = hidden @ normalize(free.decoder) + free.decoder_bias - features
    ((error.square().sum(1) + 0.7 * hidden.sum(1)).mean() / 2).backward()
    _backward(sae, features, torch.tensor(0.7))

    for ours, theirs in zip(sae, free, strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("tolerance", "kept"), [(0.01, [0, 1]), (0.9, [0])])
def test_pruning_stops_at_the_first_unit_that_the_black_box_needs(tolerance, kept):
    sae = Sae(torch.eye(4), torch.zeros(4), torch.eye(4), torch.zeros(4))
    features = torch.tensor([[5.0, 0, 1, 1], [0, 5.0, 1, 1]])  # the black box reads only the first two
    validation = Validation(features, torch.tensor([0, 1]), lambda values: values[:, :2])

    assert prune(sae, torch.tensor([90, 60, 40, 10]), validation, min_images=25, tolerance=tolerance).tolist() == kept
