"""Learn candidate concepts from backbone features."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Dictionary, SaeHealth
from mcbm.artifacts.data import Features
from mcbm.context import Context, Stages
from mcbm.errors import InputError
from mcbm.ranking import Leaders
from mcbm.sampling import spread
from mcbm.services.sae_trainer.pruning import Validation, prune
from mcbm.services.sae_trainer.training import Sae, train_sae
from mcbm.tasks import TrainSae

_SAMPLE = 8192  # images that set the scale, and that pruning is judged on
_BUFFER = 32_768  # images shuffled together


def train(task: TrainSae, context: Context) -> Dictionary:
    settings, store, device = task.settings, context.store, context.device
    features = store.load(task.features)
    rows = features.rows("train")
    generator = torch.Generator().manual_seed(task.seed)
    sample = features.matrix.take(store, rows[spread(len(rows), _SAMPLE)]).to(device)
    if not sample.std(0).any():
        raise InputError("The model gives the same features for every image. Check its weights and feature_layer.")

    # More units than this would each be active on too few images to be named.
    min_images = min(settings.min_images, max(2, len(rows) // 20))
    units = min(settings.units_per_feature * sample.shape[1], len(rows) * settings.active_units / (2 * min_images))
    units = max(2, int(units))
    batch = min(len(rows), 256 if len(rows) < 100_000 else 2048)
    sae, penalty = train_sae(
        _batches(features, rows, batch, generator, context),
        sample,
        units=units,
        active_units=min(settings.active_units, units / 4),
        steps=max(settings.min_steps, settings.epochs * len(rows) // batch),
        generator=generator,
        progress=context.progress,
    )

    counts = torch.zeros(units, dtype=torch.long, device=device)
    for _, block in features.matrix.blocks(store, rows):
        counts += sae.encode(block.to(device)).count_nonzero(0)
    validation = _validation(features, context)
    keep = prune(sae, counts, validation, min_images=min_images, tolerance=settings.tolerance)
    if not len(keep):
        raise InputError(f"No unit is active on {min_images} of the {len(rows)} training images. Add more images.")
    kept = sae.keep(keep)
    return Dictionary(
        encoder=kept.encoder,
        encoder_bias=kept.encoder_bias,
        decoder=kept.decoder,
        peak=_peaks(kept, counts[keep].cpu(), features, rows, context),
        health=_health(sae, kept, penalty, validation),
    )


def _batches(
    features: Features, rows: Tensor, size: int, generator: torch.Generator, context: Context
) -> Iterator[Tensor]:
    """Endless shuffled batches. Shards hold images in hash order, so shuffling a buffer at a time is enough."""
    parts = rows.tensor_split(-(-len(rows) // _BUFFER))
    buffer = None
    for part in itertools.cycle(parts):
        if buffer is None or len(parts) > 1:
            buffer = features.matrix.take(context.store, part).to(context.device)
        order = torch.randperm(len(buffer), generator=generator).to(context.device)
        for start in range(0, len(buffer) - size + 1, size):
            yield buffer[order[start : start + size]]


def _validation(features: Features, context: Context) -> Validation:
    rows = features.rows("validation")
    rows = rows[spread(len(rows), _SAMPLE)]
    values = features.matrix.take(context.store, rows)
    return Validation(values.to(context.device), features.labels[rows].to(context.device), features.black_box_logits)


def _peaks(sae: Sae, counts: Tensor, features: Features, rows: Tensor, context: Context) -> Tensor:
    """Each unit's 95th percentile of positive activations, on a sample so that memory stays bounded."""
    sample = rows[spread(len(rows), 5 * _SAMPLE)]
    places = (0.05 * counts * len(sample) / len(rows)).long()
    leaders = Leaders(len(counts), int(places.max()) + 1)
    for positions, block in features.matrix.blocks(context.store, sample):
        leaders.add(sae.encode(block.to(context.device)).cpu(), positions)
    peaks = leaders.values.gather(0, places[None])[0]
    return peaks.where(peaks > 0, 1.0)  # a unit may be too rare to show in the sample


def _health(sae: Sae, kept: Sae, penalty: float, validation: Validation) -> SaeHealth:
    real = validation.features
    activations = kept.encode(real)
    reconstructed = kept.decode(activations)
    variance = (real - kept.decoder_bias).square().sum().clamp(min=1e-12)
    return SaeHealth(
        units_trained=len(sae.decoder),
        units_kept=len(kept.decoder),
        active_units=int(activations.count_nonzero()) / len(real),
        penalty=penalty,
        explained_variance=float(1 - (real - reconstructed).square().sum() / variance),
        recovered_loss=validation.recovered_loss(reconstructed),
        recovered_loss_unpruned=validation.recovered_loss(sae.decode(sae.encode(real))),
        accuracy=float((validation.black_box(reconstructed).argmax(1) == validation.labels).float().mean()),
    )


STAGES: Stages = {TrainSae: train}
