"""The default recipe's units: an autoencoder for each place, so that every unit has somewhere that it looks."""

from collections.abc import Callable, Iterator
from statistics import fmean

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Dictionary, SaeHealth
from mcbm.artifacts.data import Features
from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.models.backbone.locator import OBJECT, blind_when_unseen, by_place
from mcbm.numerics.device import DTYPES
from mcbm.numerics.matmul import linear
from mcbm.numerics.ridge import ridge
from mcbm.progress import Silent
from mcbm.services.sae_trainer.census import min_images, take_census
from mcbm.services.sae_trainer.pruning import validation_of
from mcbm.services.sae_trainer.training import train_sae
from mcbm.tasks import TrainSae

_SAMPLE, _READOUT_SAMPLE, _GLANCE = 100_000, 16_384, 8192  # training images
_BATCH = 256
_SEEN = 0.5  # how surely a place must be in an image for its autoencoder to learn from it
UNITS_IN_ALL = 4  # times the usual limit, shared out among the places
_UNITS_PER_CLASS, _FEW_UNITS = 8, 40  # at a place. Few classes are told apart by broad units, which many would split up
_BROAD_STEPS = 3  # times as many, since broad units take longer to settle
_READOUT_DECAY = 0.1


def train_by_place(task: TrainSae, features: Features, context: Context) -> Dictionary:
    """A place holds a part of an image, so its autoencoder gets half of the active units and half of the steps."""
    settings, store, count = task.settings, context.store, len(features.place_names)
    rows, generator = features.rows("train", _SAMPLE), torch.Generator().manual_seed(task.seed)
    least, dtype = min_images(settings, len(rows)), DTYPES[task.precision]
    share = UNITS_IN_ALL * settings.units_per_feature * features.head_weight.shape[1] / max(count + 1, UNITS_IN_ALL)
    broad = max(_UNITS_PER_CLASS * len(features.classes), _FEW_UNITS)
    found, penalties, trained = [], [], 0
    for place in range(count):
        context.progress.update(task.activity, place, count)
        values = features.at(place).matrix.take(store, rows).to(context.device)
        values = values[values[:, -1] > _SEEN]
        if len(values) < 2 * least or not values.std(0).any():
            continue
        nameable = len(values) * settings.active_units / (4 * least)
        room = 2 if place == OBJECT else 1
        most = min(room * share, nameable)
        units = max(2, int(min(most, room * broad)))
        fewest_steps = settings.min_steps * (_BROAD_STEPS if room * broad < most else 1)
        steps = max(fewest_steps, settings.epochs * len(values) // _BATCH) // 2 + 1
        sae, penalty, _ = train_sae(
            _batches(values, generator),
            values[:_GLANCE],
            units=units,
            active_units=min(settings.active_units / 2, units / 4),
            steps=steps,
            epochs=steps * min(_BATCH, len(values)) / len(values),
            dtype=dtype,
            generator=generator,
            progress=Silent(),
        )
        census = take_census(sae, [values], [], share=1, enough=least, dtype=dtype)
        keep = census.counts >= least
        peaks = census.peaks[keep]
        encoder, bias = blind_when_unseen(sae.encoder[keep], sae.encoder_bias[keep], peaks / 2)
        found.append((encoder, bias, peaks, torch.full_like(peaks, place).long()))
        penalties.append(penalty)
        trained += units
    if not sum(len(bias) for _, bias, _, _ in found):
        raise InputError(
            f"No unit is active on {least} of the {len(rows)} training images. Add more images, and check the model's "
            "weights and feature_layer."
        )
    encoder, bias, peak, places = map(torch.cat, zip(*found, strict=True))

    def activations(some: Tensor) -> Tensor:
        blocks = features.inputs.blocks(store, some)
        return torch.cat(
            [by_place(block.to(context.device), encoder, bias, places).relu_() / peak for _, block in blocks]
        )

    decoder, figures = _read_out(activations, features, context)
    health = SaeHealth(units_trained=trained, units_kept=len(peak), penalty=fmean(penalties), **figures)
    return Dictionary(
        encoder=encoder, encoder_bias=bias, decoder=decoder / peak[:, None], peak=peak, place=places, health=health
    )


def _batches(values: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
    size = min(_BATCH, len(values))
    while True:
        order = torch.randperm(len(values), generator=generator).to(values.device)
        for start in range(0, len(values) - size + 1, size):
            yield values.index_select(0, order[start : start + size])


def _read_out(
    activations: Callable[[Tensor], Tensor], features: Features, context: Context
) -> tuple[Tensor, dict[str, float]]:
    """A linear map from all units to the pooled features, (units, width), and how well it recovers those."""
    rows, validation = features.rows("train", _READOUT_SAMPLE), validation_of(features, context)
    pooled = features.matrix.take(context.store, rows).to(context.device)
    weight, bias = ridge(activations(rows), pooled, _READOUT_DECAY)
    active = activations(features.rows("validation", len(validation.labels)))
    figures = validation.figures(linear(active, weight, bias), pooled.mean(0))
    more = {
        "active_units": float(active.count_nonzero() / len(active)),
        "recovered_loss_unpruned": figures["recovered_loss"],
    }
    return weight.T, figures | more
