"""The autoencoder, and its activations held sparsely: an image sets off a few dozen units out of thousands."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from mcbm.numerics.matmul import linear

_BLOCK = 1024  # images whose activations are held densely at once


class Firings(NamedTuple):
    """The non-zero entries of an (images, units) matrix of activations, ordered by image."""

    images: Tensor  # (firings,)
    units: Tensor  # (firings,)
    values: Tensor  # (firings,) float32

    def select(self, which: Tensor) -> "Firings":
        return Firings(self.images[which], self.units[which], self.values[which])

    def times(self, matrix: Tensor, images: int) -> Tensor:
        """The activations times a (units, n) matrix: (images, n)."""
        starts = boundaries(self.images, images)[:-1]
        return embedding_bag(self.units, matrix, starts, mode="sum", per_sample_weights=self.values)


def boundaries(ordered: Tensor, count: int) -> Tensor:
    """Where the run of each number below `count` starts in `ordered`, and where the last one ends: (count + 1,)."""
    return torch.searchsorted(ordered, torch.arange(count + 1, device=ordered.device))


def positive(inputs: Tensor) -> Firings:
    """What a ReLU leaves of (images, units) inputs."""
    flat = inputs.flatten()
    if flat.is_cuda:
        places = (flat > 0).nonzero()[:, 0]
    else:
        # NumPy searches five times as fast. It has no bfloat16, but a float is positive when its bits are.
        bits = flat.view(torch.int16 if flat.itemsize == 2 else torch.int32).numpy()
        places = torch.from_numpy(np.flatnonzero(bits > 0))
    images = places // inputs.shape[1]
    return Firings(images, places - images * inputs.shape[1], flat.index_select(0, places).float())


class Sae(NamedTuple):
    """`h = relu(a @ encoder.T + encoder_bias)` and `â = h @ decoder + decoder_bias`."""

    encoder: Tensor  # (units, width)
    encoder_bias: Tensor  # (units,)
    decoder: Tensor  # (units, width), unit norm
    decoder_bias: Tensor  # (width,)

    def encoding(self, dtype: torch.dtype) -> Callable[[Tensor], Firings]:
        """A function from (images, width) features to their activations, which multiplies in `dtype`."""
        # Features may lie far from zero, where bfloat16 would round away their differences.
        encoder, bias = self.encoder.to(dtype), (self.encoder_bias + self.encoder @ self.decoder_bias).to(dtype)

        def encode(features: Tensor) -> Firings:
            parts = []
            for start in range(0, len(features), _BLOCK):
                centred = (features[start : start + _BLOCK] - self.decoder_bias).to(dtype)
                part = positive(linear(centred, encoder, bias))
                parts.append(part._replace(images=part.images + start))
            return Firings(*map(torch.cat, zip(*parts, strict=True)))

        return encode

    def decode(self, firings: Firings, images: int) -> Tensor:
        return firings.times(self.decoder, images).add_(self.decoder_bias)

    def keep(self, units: Tensor) -> "Sae":
        return Sae(self.encoder[units], self.encoder_bias[units], self.decoder[units], self.decoder_bias)
