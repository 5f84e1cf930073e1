import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import cross_entropy, normalize

from mcbm.progress import Silent
from mcbm.services.sae_trainer.autoencoder import Sae, positive
from mcbm.services.sae_trainer.census import take_census
from mcbm.services.sae_trainer.gradients import Gradients
from mcbm.services.sae_trainer.pruning import Validation, prune
from mcbm.services.sae_trainer.training import train_sae

CUDA = pytest.param("cuda", marks=pytest.mark.cuda)
DEVICES = ["cpu", CUDA]
DTYPES = [torch.float32, torch.bfloat16]


def planted(scale=1.0):
    """Features that are sums of about 3 out of 24 known directions."""
    generator = torch.Generator().manual_seed(0)
    directions = normalize(torch.randn(24, 64, generator=generator), dim=1)
    codes = (torch.rand(2000, 24, generator=generator) < 1 / 8) * (1 + torch.rand(2000, 24, generator=generator))
    return scale * (codes @ directions + 0.5), directions


def train(features, active_units, dtype=torch.float32, *, units=48, steps=400):
    batches, generator = itertools.cycle(features.split(250)), torch.Generator().manual_seed(0)
    size = {"units": units, "active_units": active_units, "steps": steps, "epochs": steps * 250 / len(features)}
    return train_sae(batches, features, **size, dtype=dtype, generator=generator, progress=Silent()).sae


def encode(sae, features):
    return (features @ sae.encoder.T + sae.encoder_bias).relu()


def random_sae(seed, units=9, width=6, device="cpu"):
    torch.manual_seed(seed)
    parts = torch.randn(units, width), torch.randn(units) - 2, normalize(torch.randn(units, width)), torch.randn(width)
    return Sae(*(part.to(device) for part in parts))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("device", DEVICES)
def test_it_finds_the_directions_that_the_features_are_made_of(device, dtype):
    features, directions = planted()
    sae = Sae(*(part.cpu() for part in train(features.to(device), 4, dtype)))
    error = encode(sae, features) @ sae.decoder + sae.decoder_bias - features

    assert (directions @ sae.decoder.T).amax(1).mean() > 0.95
    assert error.square().sum() < 0.15 * (features - features.mean(0)).square().sum()
    assert sae.decoder.norm(dim=1) == pytest.approx(torch.ones(48), abs=1e-4)


@pytest.mark.parametrize(("scale", "active_units"), [(0.001, 2), (1000, 2), (1, 4)])
def test_it_steers_to_the_wanted_sparsity_at_any_scale(scale, active_units):
    features, _ = planted(scale)
    active = encode(train(features, active_units), features).count_nonzero() / len(features)

    assert active == pytest.approx(active_units, rel=0.1)


def test_reconstructions_are_not_shrunk_by_the_penalty():
    features, _ = planted()
    sae = train(features, 2, steps=100)
    rebuilt, centred = (
        encode(sae, features) @ sae.decoder + sae.decoder_bias - features.mean(0),
        features - features.mean(0),
    )

    assert (rebuilt * centred).sum() / rebuilt.square().sum() == pytest.approx(1, abs=0.001)
    assert rebuilt.mean(0).abs().max() < 1e-4


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_seed_gives_the_same_weights_every_time(dtype):
    features, _ = planted()
    first, second = (train(features, 3, dtype, units=256, steps=30) for _ in range(2))

    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize(
    ("device", "sparse"), [("cpu", True), ("cpu", False), pytest.param("cuda", False, marks=CUDA.marks)]
)
@settings(max_examples=15, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), images=st.integers(1, 30), shift=st.sampled_from([-100, 0, 100]))
def test_the_written_out_gradients_are_those_of_autograd(device, sparse, seed, images, shift):
    sae = random_sae(seed, device=device)
    sae.encoder_bias.add_(shift)  # so that no unit fires, some do, or all do
    features = torch.randn(images, 6).to(device)
    free = Sae(*(part.double().requires_grad_() for part in sae))
    hidden = encode(free, features - free.decoder_bias)
    error = hidden @ normalize(free.decoder) + free.decoder_bias - features
    ((error.square().sum() + 0.7 * hidden.sum()) / 2).backward()
    gradients = Gradients(sae, torch.float32)
    gradients.compute(-features, features.new_tensor(5.0), sparse=sparse)  # must leave no trace
    fired = gradients.compute(features, features.new_tensor(0.7), sparse=sparse)

    assert fired.tolist() == hidden.count_nonzero(0).tolist()
    for ours, theirs in zip(gradients.of, free, strict=True):
        assert (ours - theirs.grad).norm() <= 1e-4 * theirs.grad.norm()


@pytest.mark.cuda
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_host_does_not_wait_for_the_gradients(dtype):
    gradients = Gradients(random_sae(0, device="cuda"), dtype)
    features, penalty = torch.randn(20, 6).cuda(), torch.tensor(0.7).cuda()
    torch.cuda.set_sync_debug_mode("error")
    try:
        fired = gradients.compute(features, penalty, sparse=False)
    finally:
        torch.cuda.set_sync_debug_mode("default")

    assert fired.sum() > 0


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("device", DEVICES)
def test_only_inputs_above_zero_fire(device, dtype):
    firings = positive(torch.tensor([[0.0, -0.0, 2], [-1, 0, 0], [0.5, -3, 4]], dtype=dtype, device=device))

    assert [part.tolist() for part in firings] == [[0, 2, 2], [2, 0, 2], [2, 0.5, 4]]


@pytest.mark.parametrize("dtype", DTYPES)
def test_features_far_from_zero_are_encoded_as_well_as_any(dtype):
    sae = random_sae(0)
    sae = sae._replace(encoder_bias=sae.encoder_bias - 300 * sae.encoder.sum(1), decoder_bias=sae.decoder_bias + 300)
    features = torch.randn(2500, 6) + 300
    rebuilt = sae.decode(sae.encoding(dtype)(features), 2500)

    torch.testing.assert_close(rebuilt, encode(sae, features) @ sae.decoder + sae.decoder_bias, atol=0.1, rtol=0)


@pytest.mark.parametrize("device", DEVICES)
def test_the_census_estimates_common_units_and_counts_rare_ones_exactly(device):
    sae = Sae(*(part.to(device) for part in (torch.eye(4), torch.zeros(4), torch.eye(4), torch.zeros(4))))
    features = torch.zeros(400, 4, device=device)
    features[:100, 0] = torch.arange(1, 101)
    features[95:135, 1] = torch.arange(1, 41)
    features[390:, 2] = 7
    census = take_census(
        sae, features[:100].split(30), features[100:].split(70), share=0.25, enough=25, dtype=torch.float32
    )

    assert census.counts.tolist() == [400, 40, 10, 0]
    assert census.peaks.tolist() == [95, 38, 7, 1]


@pytest.mark.parametrize(("tolerance", "kept"), [(0.01, [0, 1]), (0.9, [0])])
def test_pruning_stops_at_the_first_unit_that_the_black_box_needs(tolerance, kept):
    sae = Sae(torch.eye(4), torch.zeros(4), torch.eye(4), torch.zeros(4))
    features = torch.tensor([[5.0, 0, 1, 1], [0, 5.0, 1, 1]])  # the black box reads only the first two
    validation = Validation(features, torch.tensor([0, 1]), lambda values: values[:, :2])
    counts = torch.tensor([90, 60, 40, 10])
    keep, unpruned = prune(sae, counts, validation, positive(features), min_images=25, tolerance=tolerance)

    assert (keep.tolist(), unpruned) == (kept, pytest.approx(1))


@pytest.mark.parametrize("device", DEVICES)
@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), tolerance=st.sampled_from([0.01, 0.1, 0.3]))
def test_pruning_agrees_with_running_the_black_box_at_every_bar(device, seed, tolerance):
    sae, head = random_sae(seed, units=30, device=device), torch.nn.Linear(6, 4).requires_grad_(False).to(device)
    hidden, counts = encode(sae, torch.randn(80, 6).to(device)), torch.randint(40, (30,)).to(device)
    features = hidden @ sae.decoder + sae.decoder_bias
    labels = head(features).argmax(1)
    worst, best = (cross_entropy(head(values), labels) for values in (0 * features, features))
    chosen = 5
    for bar in counts[counts >= 5].unique():
        loss = cross_entropy(head(hidden * (counts >= bar) @ sae.decoder + sae.decoder_bias), labels)
        if (worst - loss) / (worst - best) < 1 - tolerance:
            break
        chosen = bar
    keep, _ = prune(
        sae, counts, Validation(features, labels, head), positive(hidden), min_images=5, tolerance=tolerance
    )

    assert keep.tolist() == (counts >= chosen).nonzero()[:, 0].tolist()
