"""Find an image's *places* from the backbone's own maps, and gather the features at each.

The places are the object, its surroundings, and each of its parts. A concept reads one place, so its score comes from
there. A *column* is what the tapped layers hold at one cell of the grid, with a last entry of 1.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import safetensors.torch
import torch
from torch import Tensor
from torch.nn.functional import pad

from mcbm.models.backbone.taps import SIDE, resized
from mcbm.numerics.matmul import linear

OBJECT, SURROUNDINGS, FIRST_PART = 0, 1, 2

_LEAST_BIAS = (
    0.5  # under 0, in a detector's typical logits: it then finds nothing at a place that is under a third seen
)


class Located(NamedTuple):
    columns: Tensor  # (images, cells, width)
    attention: Tensor  # (images, places, cells). A place's sum is how surely it is seen, from 0 to 1

    @property
    def places(self) -> Tensor:
        """(images, places, width), rounded as they are stored. The last entry is how surely the place is seen."""
        return (self.attention @ self.columns).half().float()


@dataclass(frozen=True)
class Locator:
    taps: list[list[str]]  # groups of the graph's nodes
    layers: list[tuple[Tensor, Tensor]]  # a weight and a bias for each group, then for the two layers that find places

    def __call__(self, maps: Sequence[Tensor]) -> Located:
        """`maps` is (images, channels, rows, columns) for each group of taps."""
        columns = self.columns(maps)
        hidden, output = self.layers[-2:]
        return Located(columns, place_logits(linear(linear(columns, *hidden).relu(), *output)).softmax(2)[..., :-1])

    def columns(self, maps: Sequence[Tensor]) -> Tensor:
        parts = [
            resized(linear(group.permute(0, 2, 3, 1).contiguous(), *layer).permute(0, 3, 1, 2), [SIDE, SIDE])
            for group, layer in zip(maps, self.layers, strict=False)
        ]
        return pad(torch.cat([part.flatten(2).mT for part in parts], 2), (0, 1), value=1.0)

    def to_bytes(self) -> bytes:
        tensors = {
            f"{index}.{name}": value.detach().cpu().contiguous()
            for index, layer in enumerate(self.layers)
            for name, value in zip(("weight", "bias"), layer, strict=True)
        }
        taps = torch.tensor(list(json.dumps(self.taps).encode()), dtype=torch.uint8)
        return safetensors.torch.save(tensors | {"taps": taps})

    @classmethod
    def from_bytes(cls, blob: bytes, device: torch.device) -> Self:
        tensors = safetensors.torch.load(blob)
        taps = json.loads(bytes(tensors["taps"].tolist()))
        layers = [(tensors[f"{i}.weight"].to(device), tensors[f"{i}.bias"].to(device)) for i in range(len(taps) + 2)]
        return cls(taps, layers)


def place_logits(outputs: Tensor) -> Tensor:
    """(images, cells, places) to (images, places, cells + 1). The last is for "not in this image"."""
    return pad(outputs.mT, (0, 1))


def blind_when_unseen(weight: Tensor, bias: Tensor, typical: Tensor) -> tuple[Tensor, Tensor]:
    """Detectors that give the same logits where their place is fully seen, and find nothing where it is not.

    `weight` is (detectors, width), and `typical`, (detectors,), the size of their positive logits.
    """
    lowered = torch.minimum(bias, -_LEAST_BIAS * typical)
    return weight + pad((bias - lowered)[:, None], (weight.shape[1] - 1, 0)), lowered


def by_place(inputs: Tensor, weight: Tensor, bias: Tensor, place: Tensor | None) -> Tensor:
    """Logits, (images, detectors). Each detector reads its `place` of (images, places, width) inputs.

    Without places, the inputs are (images, width).
    """
    if place is None:
        return linear(inputs, weight, bias)
    if len(inputs) == 1:
        return (inputs[:, place] * weight).sum(2).add_(bias)
    logits = inputs.new_empty(len(inputs), len(bias))
    for one in place.unique().tolist():
        own = (place == one).nonzero()[:, 0]
        logits[:, own] = linear(inputs[:, one].contiguous(), weight[own], bias[own])
    return logits
