"""Run a stored backbone. This needs torch alone: no model library, hub or network."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from mcbm.errors import InputError
from mcbm.models.backbone.graph import INPUT, Graph
from mcbm.models.backbone.locator import Located, Locator
from mcbm.models.backbone.maps import feature_maps
from mcbm.models.backbone.plan import Plan, Values
from mcbm.models.backbone.spec import BackboneSpec
from mcbm.models.backbone.taps import choose_taps, stacked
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
    places: Tensor | None = None
    """With a locator: the features at each place, (images, places, width), on the CPU."""
    located: Located | None = None
    """With a locator, in place of `maps`."""

    @property
    def inputs(self) -> Tensor:
        """What a concept layer reads."""
        return self.features if self.places is None else self.places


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
    def run(self, pixels: Tensor, maps: bool = False, locator: Locator | None = None) -> Activations:
        """`pixels` is uint8 (images, height, width, 3), as `Preprocess.pixels` gives them."""
        if locator is not None:
            keep = {name for group in locator.taps for name in group}
        else:
            keep = {INPUT, *self._graph.nodes} if maps else set()
        features, spatial, places, located = [], [], [], []
        for values in self._passes(pixels, keep):
            features.append(values[self._graph.output].float())
            if locator is not None:
                found = locator(self._tapped(values, locator.taps))
                places.append(found.places)
                located += [found] if maps and self.has_positions else []
            elif maps:
                spatial.append(feature_maps(self._graph, values).cpu())
        if not features:
            return Activations(torch.empty(0, self.spec.width), torch.empty(0, self.spec.width, 1, 1) if maps else None)
        with torch.inference_mode(False):  # So that callers get ordinary tensors, which they may change or train on.
            return Activations(
                torch.cat(features).cpu(),
                torch.cat(spatial) if spatial else None,
                torch.cat(places).cpu() if places else None,
                Located(*(torch.cat(parts).cpu() for parts in zip(*located, strict=True))) if located else None,
            )

    @cached_property
    def taps(self) -> list[list[str]]:
        """The nodes that a new locator should read."""
        return choose_taps(self._graph, self.spec.preprocess.size, self._plan.computed)

    @property
    def has_positions(self) -> bool:
        return self.taps != [[self._graph.output]]

    @torch.inference_mode()
    def tap(self, pixels: Tensor) -> list[Tensor]:
        """For each group of `taps`: (images, channels, rows, columns), on the device."""
        keep = {name for group in self.taps for name in group}
        chunks = [self._tapped(values, self.taps) for values in self._passes(pixels, keep)]
        return [torch.cat(parts) for parts in zip(*chunks, strict=True)]

    def _tapped(self, values: Values, taps: list[list[str]]) -> list[Tensor]:
        return [stacked([values[name] for name in group], self.spec.preprocess.size) for group in taps]

    def _passes(self, pixels: Tensor, keep: Container[str]) -> Iterator[Values]:
        expected = (*self.spec.preprocess.size, 3)
        if pixels.dtype != torch.uint8 or pixels.shape[1:] != expected:
            raise InputError(f"{self.spec.name} takes uint8 images of {expected}, not {pixels.dtype} {pixels.shape}.")
        # A CPU takes images one by one: they stay in its cache, and none can depend on its batch.
        step = 1 if self.device.type == "cpu" else _GPU_IMAGES_WITH_MAPS if INPUT in keep else _GPU_IMAGES
        for start in range(0, len(pixels), step):
            chunk = pixels[start : start + step]
            rows = chunk.to(self.device, non_blocking=True).flatten(2).float()
            images = rows.mul_(self._scale).add_(self._shift).view(chunk.shape).permute(0, 3, 1, 2)
            yield self._plan.run(images, keep=keep)
