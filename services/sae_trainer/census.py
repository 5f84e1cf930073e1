"""How often each unit fires on the training images, and how strongly."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.services.sae_trainer.autoencoder import Sae, boundaries
from mcbm.settings.run import SaeSettings


class Census(NamedTuple):
    counts: Tensor  # (units,) images on which a unit is active
    peaks: Tensor  # (units,) the 95th percentile of its positive activations; 1 where it has none


def min_images(settings: SaeSettings, images: int) -> int:
    """How many of a set of `images` a unit must be active on."""
    return min(settings.min_images, max(2, images // 20))


def take_census(
    sae: Sae, sample: Iterable[Tensor], rest: Iterable[Tensor], *, share: float, enough: int, dtype: torch.dtype
) -> Census:
    """`sample` and `rest` are blocks of features, (images, width), and `sample` holds a fair `share` of the images.

    A unit that fires `enough` times in the sample is judged by it. Only rarer units are followed through the rest,
    so a count below `enough` is never an estimate.
    """
    total = len(sae.decoder)
    units, values = _firings(sae, sample, dtype)
    seen = units.bincount(minlength=total)
    counts = (seen / share).round().long()
    if len(rare := (seen < enough).nonzero()[:, 0]):
        more_units, more_values = _firings(sae.keep(rare), rest, dtype)
        units, values = torch.cat([units, rare[more_units]]), torch.cat([values, more_values])
        seen = units.bincount(minlength=total)
        counts[rare] = seen[rare]
    values, order = values.sort(descending=True, stable=True)
    units, order = units[order].sort(stable=True)
    places = boundaries(units, total)[:-1] + seen // 20
    peaks = values.new_ones(total)
    peaks[seen > 0] = values[order[places[seen > 0]]]
    return Census(counts, peaks)


def _firings(sae: Sae, blocks: Iterable[Tensor], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Which unit fired and how strongly, each (firings,)."""
    encode = sae.encoding(dtype)
    units, values = [sae.encoder.new_empty(0, dtype=torch.long)], [sae.encoder.new_empty(0)]
    for firings in map(encode, blocks):
        units.append(firings.units)
        values.append(firings.values)
    return torch.cat(units), torch.cat(values)
