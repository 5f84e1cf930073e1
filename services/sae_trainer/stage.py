"""Learn candidate concepts from backbone features."""

import itertools
from collections.abc import Iterator

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Dictionary, SaeHealth
from mcbm.artifacts.data import Features
from mcbm.context import Context, Stages
from mcbm.errors import InputError
from mcbm.numerics.device import DTYPES
from mcbm.services.sae_trainer.autoencoder import Sae
from mcbm.services.sae_trainer.census import Census, min_images, take_census
from mcbm.services.sae_trainer.places import train_by_place
from mcbm.services.sae_trainer.pruning import prune, validation_of
from mcbm.services.sae_trainer.training import Trained, train_sae
from mcbm.tasks import TrainSae

_SAMPLE = 8192  # images that set the scale
_CENSUS = 32_768  # images on which all but the rarest units are counted
_BUFFER = 32_768  # images shuffled together


def learn(task: TrainSae, features: Features, context: Context) -> Trained:
    """The autoencoder before pruning."""
    settings, rows = task.settings, features.rows("train")
    sample = features.matrix.take(context.store, features.rows("train", _SAMPLE)).to(context.device)
    if not sample.std(0).any():
        raise InputError("The model gives the same features for every image. Check its weights and feature_layer.")
    # More units than this would each be active on too few images to be named.
    nameable = len(rows) * settings.active_units / (2 * min_images(settings, len(rows)))
    units = max(2, int(min(settings.units_per_feature * sample.shape[1], nameable)))
    batch = min(len(rows), 256 if len(rows) < 100_000 else 2048)
    steps = max(settings.min_steps, settings.epochs * len(rows) // batch)
    generator = torch.Generator().manual_seed(task.seed)
    return train_sae(
        _batches(features, rows, batch, generator, context),
        sample,
        units=units,
        active_units=min(settings.active_units, units / 4),
        steps=steps,
        epochs=steps * batch / len(rows),
        dtype=DTYPES[task.precision],
        generator=generator,
        progress=context.progress,
    )


def train(task: TrainSae, context: Context) -> Dictionary:
    settings, features, dtype = task.settings, context.store.load(task.features), DTYPES[task.precision]
    if features.pooled is not None:
        return train_by_place(task, features, context)
    rows = features.rows("train")
    least = min_images(settings, len(rows))
    sae, penalty, mean = learn(task, features, context)
    census = _census(sae, features, rows, least, dtype, context)
    validation = validation_of(features, context)
    firings = sae.encoding(dtype)(validation.features)
    keep, unpruned = prune(sae, census.counts, validation, firings, min_images=least, tolerance=settings.tolerance)
    if not len(keep):
        raise InputError(f"No unit is active on {least} of the {len(rows)} training images. Add more images.")

    firings = firings.select(torch.isin(firings.units, keep))
    images = len(validation.labels)
    health = SaeHealth(
        units_trained=len(sae.decoder),
        units_kept=len(keep),
        active_units=len(firings.units) / images,
        penalty=penalty,
        recovered_loss_unpruned=unpruned,
        **validation.figures(sae.decode(firings, images), mean),
    )
    encoder, bias, decoder, _ = sae.keep(keep)
    return Dictionary(encoder=encoder, encoder_bias=bias, decoder=decoder, peak=census.peaks[keep].cpu(), health=health)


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
            yield buffer.index_select(0, order[start : start + size])


def _census(sae: Sae, features: Features, rows: Tensor, least: int, dtype: torch.dtype, context: Context) -> Census:
    def blocks(some: Tensor) -> Iterator[Tensor]:
        for _, block in features.matrix.blocks(context.store, some):
            yield block.to(context.device)

    share = min(1, _CENSUS / len(rows))
    return take_census(sae, blocks(rows[:_CENSUS]), blocks(rows[_CENSUS:]), share=share, enough=least, dtype=dtype)


STAGES: Stages = {TrainSae: train}
