"""The paper's ReLU + L1 autoencoder, with a penalty that steers itself.

A fixed λ is fragile: doubling it can kill nine units in ten, and the right value depends on the features' scale.
So the user states how many units should be active per image, and λ follows that target during training.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.progress import Progress

_LEARNING_RATE = 3e-3  # at a width of 512, for features of unit variance
_STEERING = 0.03  # the largest relative change of λ in one step
_REVIVALS = (0.2, 0.4)  # when, as shares of training, dead units are given new directions


class Sae(NamedTuple):
    """`h = relu(a @ encoder.T + encoder_bias)` and `â = h @ decoder + decoder_bias`."""

    encoder: Tensor  # (units, width)
    encoder_bias: Tensor  # (units,)
    decoder: Tensor  # (units, width), unit norm
    decoder_bias: Tensor  # (width,)

    def encode(self, features: Tensor) -> Tensor:
        return torch.addmm(self.encoder_bias, features, self.encoder.T).relu_()

    def decode(self, activations: Tensor) -> Tensor:
        return torch.addmm(self.decoder_bias, activations, self.decoder)

    def keep(self, units: Tensor) -> "Sae":
        return Sae(self.encoder[units], self.encoder_bias[units], self.decoder[units], self.decoder_bias)


class Trained(NamedTuple):
    sae: Sae
    penalty: float


def train_sae(
    batches: Iterator[Tensor],
    sample: Tensor,
    *,
    units: int,
    active_units: float,
    steps: int,
    generator: torch.Generator,
    progress: Progress,
) -> Trained:
    """Train on `steps` batches of features. `sample`, (images, width), sets their scale and the first directions."""
    mean = sample.mean(0)
    scale = (sample - mean).square().mean().sqrt().clamp(min=1e-12)
    sample = (sample - mean) / scale
    sae = _start(sample, units, active_units, generator)
    rate = _LEARNING_RATE * math.sqrt(512 / sample.shape[1])
    # Directions have norm 1 and biases are as large as activations, so the two need steps of different sizes.
    rates = [rate, rate * math.sqrt(sample.shape[1])]
    optimiser = torch.optim.Adam(
        [{"params": [sae.encoder, sae.decoder]}, {"params": [sae.encoder_bias, sae.decoder_bias]}],
        betas=(0.9, 0.99),
        fused=True,
    )
    penalty = sample.new_tensor(0.1 * math.sqrt(sample.shape[1]))
    fired = sample.new_zeros(units)
    for step in range(steps):
        features = (next(batches) - mean) / scale
        active = _backward(sae, features, penalty)
        for group, full in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = full * min((step + 1) / 50, 1.0, (steps - step) / (0.3 * steps))
        optimiser.step()
        sae.decoder.div_(sae.decoder.norm(dim=1, keepdim=True))
        penalty *= (_STEERING * (active.sum() / len(features) / active_units).log().clamp(-1, 1)).exp()
        fired.mul_(0.98).add_(active)
        if any(step == int(share * steps) for share in _REVIVALS):
            _revive(sae, fired < 1, sample, generator)
        if step % 20 == 0 or step == steps - 1:
            progress.update("Training the autoencoder", step + 1, steps)
    decoder_bias = mean + scale * sae.decoder_bias
    encoder_bias = scale * sae.encoder_bias - sae.encoder @ decoder_bias
    return Trained(Sae(sae.encoder.clone(), encoder_bias, sae.decoder.clone(), decoder_bias), float(penalty))


def _start(sample: Tensor, units: int, active_units: float, generator: torch.Generator) -> Sae:
    """Point each unit at a training image, with a threshold that gives about the wanted sparsity at once."""
    picks = torch.randperm(max(units, len(sample)), generator=generator)[:units] % len(sample)
    noise = torch.randn(units, sample.shape[1], generator=generator).to(sample.device)
    decoder = normalize(sample[picks] + 0.5 * noise, dim=1)
    encoder = 0.5 * decoder
    threshold = (sample[:2048] @ encoder.T).quantile(1 - min(active_units / units, 0.5), dim=0)
    return Sae(encoder, -threshold, decoder, sample.new_zeros(sample.shape[1]))


def _backward(sae: Sae, features: Tensor, penalty: Tensor) -> Tensor:
    """Set the gradients of half the mean of `‖a − â‖² + λ‖h‖₁`. Returns how many images each unit fired on.

    While training, the encoder sees `a − decoder_bias`, as in the paper. Writing the gradients out saves a matrix
    product and autograd's overhead, which is most of a step at small sizes.
    """
    centred = features - sae.decoder_bias
    activations = sae.encode(centred)
    error = torch.addmm(centred, activations, sae.decoder, beta=-1).div_(len(features))
    active = activations.sign()
    upstream = (error @ sae.decoder.T).add_(penalty / (2 * len(features))).mul_(active)
    decoder_gradient = activations.T @ error
    along = (decoder_gradient * sae.decoder).sum(1, keepdim=True)
    sae.decoder.grad = decoder_gradient.addcmul_(along, sae.decoder, value=-1)  # lengths are fixed at 1
    sae.encoder.grad = upstream.T @ centred
    sae.encoder_bias.grad = upstream.sum(0)
    sae.decoder_bias.grad = error.sum(0) - sae.encoder_bias.grad @ sae.encoder
    return active.sum(0)


def _revive(sae: Sae, dead: Tensor, sample: Tensor, generator: torch.Generator) -> None:
    """Aim dead units at what the living ones fail to reconstruct."""
    centred = sample - sae.decoder_bias
    residual = centred - sae.encode(centred) @ sae.decoder
    if count := int(dead.sum()):
        odds = residual.square().sum(1).cpu() + 1e-12
        directions = normalize(residual[torch.multinomial(odds, count, replacement=True, generator=generator)], dim=1)
        sae.decoder[dead] = directions
        sae.encoder[dead] = 0.2 * directions
        sae.encoder_bias[dead] = 0
