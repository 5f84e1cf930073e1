"""Run a stored backbone. This needs torch alone: no model library, hub or network."""

from dataclasses import dataclass

import torch
from torch import Tensor

from mcbm.errors import InputError
from mcbm.models.backbone.graph import Graph
from mcbm.models.backbone.maps import feature_maps
from mcbm.models.backbone.plan import Plan
from mcbm.models.backbone.spec import BackboneSpec
from mcbm.numerics.device import DTYPES
from mcbm.settings.run import Precision

_GPU_IMAGES = 256
_GPU_IMAGES_WITH_MAPS = 16  # Maps keep every layer's result.


@dataclass(frozen=True)
class Activations:
    features: Tensor
    """(images, width), float32, on the CPU."""
    maps: Tensor | None
    """(images, width, rows, columns), float32, on the CPU. Their mean over positions is `features`."""


class Backbone:
    """Pixels in, features out. One instance may be used from many threads."""

    def __init__(self, spec: BackboneSpec, blob: bytes, device: torch.device | str, precision: Precision) -> None:
        precision = "float32" if spec.needs_float32 else precision
        self.spec, self.device, self.precision = spec, torch.device(device), precision
        if self.device.type == "cuda" and precision == "float32":
            torch.backends.cudnn.allow_tf32 = False  # It keeps 10 bits, and some heads need all 23. Process-wide.
        self._graph = Graph.from_bytes(blob)
        with torch.inference_mode():
            self._plan = Plan(self._graph, spec.preprocess.size, self.device, DTYPES[precision])
        # Tiled along a row of pixels: an innermost loop over three channels would not be vectorised.
        mean, std = (
            torch.tensor(values * spec.preprocess.size[1], device=self.device)
            for values in (spec.preprocess.mean, spec.preprocess.std)
        )
        self._scale, self._shift = 1 / (255 * std), -mean / std

    @torch.inference_mode()
    def run(self, pixels: Tensor, maps: bool = False) -> Activations:
        """`pixels` is uint8 (images, height, width, 3), as `Preprocess.pixels` gives them."""
        expected = (*self.spec.preprocess.size, 3)
        if pixels.dtype != torch.uint8 or pixels.shape[1:] != expected:
            raise InputError(f"{self.spec.name} takes uint8 images of {expected}, not {pixels.dtype} {pixels.shape}.")
        if not len(pixels):
            return Activations(torch.empty(0, self.spec.width), torch.empty(0, self.spec.width, 1, 1) if maps else None)
        # A CPU takes images one by one: they stay in its cache, and none can depend on its batch.
        step = 1 if self.device.type == "cpu" else _GPU_IMAGES_WITH_MAPS if maps else _GPU_IMAGES
        features, spatial = [], []
        for chunk in pixels.split(step):
            rows = chunk.to(self.device, non_blocking=True).flatten(2).float()
            images = rows.mul_(self._scale).add_(self._shift).view(chunk.shape).permute(0, 3, 1, 2)
            values = self._plan.run(images, keep=maps)
            features.append(values[self._graph.output].float())
            if maps:
                spatial.append(feature_maps(self._graph, values).cpu())
        with torch.inference_mode(False):  # So that callers get ordinary tensors, which they may change or train on.
            return Activations(torch.cat(features).cpu(), torch.cat(spatial) if maps else None)
