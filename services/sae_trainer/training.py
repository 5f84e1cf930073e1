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
from mcbm.services.sae_trainer.autoencoder import Sae
from mcbm.services.sae_trainer.gradients import Gradients, sparse_is_quicker

_LEARNING_RATE = 3e-3  # at a width of 512, for features of unit variance
_FULL_RUN = 800  # steps; a shorter run takes larger ones
_MEMORY = 100  # epochs over which weight decay shrinks an encoder weight that no image needs by a factor of e
_STEERING = 0.1  # the largest relative change of λ in one step
_REVIVALS = (0.2, 0.4)  # when, as shares of training, dead units are given new directions
_GLANCE = 2048  # images that set the first thresholds


class Trained(NamedTuple):
    sae: Sae
    penalty: float
    mean: Tensor  # (width,) of the features


def train_sae(
    batches: Iterator[Tensor],
    sample: Tensor,
    *,
    units: int,
    active_units: float,
    steps: int,
    epochs: float,
    dtype: torch.dtype,
    generator: torch.Generator,
    progress: Progress,
) -> Trained:
    """Train on `steps` batches of features, which make `epochs` passes over the images.

    `sample`, (images, width), sets the features' scale and the first directions. Dense products are in `dtype`,
    and the weights in float32.
    """
    mean, width = sample.mean(0), sample.shape[1]
    scale = (sample - mean).square().mean().sqrt().clamp(min=1e-12)
    sample = (sample - mean).div_(scale)
    sae = _start(sample, units, active_units, dtype, generator)
    gradients = Gradients(sae, dtype)
    sparse = sparse_is_quicker(sample.device, dtype, active_units / units)
    rate = _LEARNING_RATE * math.sqrt(512 / width) * min(2, math.sqrt(max(1, _FULL_RUN / steps)))
    optimiser = _optimiser(sae, gradients.of, rate, decay=epochs / steps / _MEMORY)
    rates = [group["lr"] for group in optimiser.param_groups]
    penalty = sample.new_tensor(0.2 * math.sqrt(width))
    recent = sample.new_zeros(units)
    for step in range(steps):
        features = (next(batches) - mean).div_(scale)
        fired = gradients.compute(features, penalty, sparse=sparse)
        for group, full in zip(optimiser.param_groups, rates, strict=True):
            group["lr"] = full * min((step + 1) / 10, 1.0, (steps - step) / (0.3 * steps))
        optimiser.step()
        if (steps - 1 - step) % 8 == 0:  # steps run across the directions, so their lengths drift slowly
            sae.decoder.div_(sae.decoder.norm(dim=1, keepdim=True))
        penalty *= (fired.sum() / (len(features) * active_units)).clamp_(1 / math.e, math.e).pow_(_STEERING)
        recent.mul_(0.98).add_(fired)
        if any(step == int(share * steps) for share in _REVIVALS) and (dead := recent < 1).any():
            _revive(sae, dead, sample, dtype, generator)
        if step % 20 == 0 or step == steps - 1:
            progress.update("Training the autoencoder", step + 1, steps)
    sae = _unshrunk(_folded(sae), sample, dtype)
    bias = scale * sae.encoder_bias - sae.encoder @ mean
    sae = Sae(sae.encoder, bias, sae.decoder.detach(), mean + scale * sae.decoder_bias)
    return Trained(sae, float(penalty), mean)


def _start(sample: Tensor, units: int, active_units: float, dtype: torch.dtype, generator: torch.Generator) -> Sae:
    """Point each unit at a training image, with a threshold that gives about the wanted sparsity at once."""
    picks = torch.randperm(max(units, len(sample)), generator=generator)[:units] % len(sample)
    noise = torch.randn(units, sample.shape[1], generator=generator).to(sample.device)
    decoder = normalize(sample[picks].add_(noise, alpha=0.5), dim=1)
    encoder = 0.35 * decoder
    inputs = encoder.to(dtype) @ sample[:_GLANCE].to(dtype).T
    threshold = inputs.topk(int(inputs.shape[1] * min(active_units / units, 0.5)) + 1).values[:, -1]
    return Sae(encoder, -threshold.float(), decoder, sample.new_zeros(sample.shape[1]))


def _optimiser(sae: Sae, gradients: Sae, rate: float, decay: float) -> torch.optim.Optimizer:
    """`decay` is the share of the encoder that a step takes away, which stops it from fitting a few images' noise."""
    for weights, gradient in zip(sae, gradients, strict=True):
        weights.grad = gradient
    # Directions have norm 1 and biases are as large as activations, so the two need steps of different sizes.
    groups: list[dict[str, object]] = [
        {"params": [sae.encoder], "weight_decay": decay / rate},
        {"params": [sae.decoder]},
        {"params": [sae.encoder_bias, sae.decoder_bias], "lr": rate * math.sqrt(sae.encoder.shape[1])},
    ]
    return torch.optim.AdamW(groups, lr=rate, betas=(0.7, 0.95), weight_decay=0, fused=True)


def _folded(sae: Sae) -> Sae:
    """From an encoder that sees `a − decoder_bias` to one that sees `a`."""
    return sae._replace(encoder_bias=sae.encoder_bias - sae.encoder @ sae.decoder_bias)


def _revive(sae: Sae, dead: Tensor, sample: Tensor, dtype: torch.dtype, generator: torch.Generator) -> None:
    """Aim dead units at what the living ones fail to reconstruct."""
    residual = sample - sae.decode(_folded(sae).encoding(dtype)(sample), len(sample))
    odds = residual.square().sum(1).cpu() + 1e-12
    picks = torch.multinomial(odds, int(dead.sum()), replacement=True, generator=generator)
    directions = normalize(residual[picks], dim=1)
    sae.decoder[dead] = directions
    sae.encoder[dead] = 0.2 * directions
    sae.encoder_bias[dead] = 0


def _unshrunk(sae: Sae, sample: Tensor, dtype: torch.dtype) -> Sae:
    """The L1 penalty makes every activation too small. Undo that with the one gain that best fits a centred sample."""
    parts = sae.encoding(dtype)(sample).times(sae.decoder, len(sample))
    mean = parts.mean(0)
    parts -= mean
    gain = ((parts * sample).sum() / parts.square().sum().clamp(min=1e-12)).clamp(min=1)
    return Sae(gain * sae.encoder, gain * sae.encoder_bias, sae.decoder, -gain * mean)
