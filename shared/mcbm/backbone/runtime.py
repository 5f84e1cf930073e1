"""Run a stored backbone. This needs torch alone: no model library, hub or network."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mcbm.backbone.graph import INPUT, Graph, bind, last_uses
from mcbm.backbone.operations import operation
from mcbm.backbone.spec import BackboneSpec
from mcbm.settings import Precision


@dataclass(frozen=True)
class Activations:
    features: Tensor
    maps: Tensor | None


class Backbone:
    def __init__(self, spec: BackboneSpec, blob: bytes, device: torch.device, precision: Precision) -> None:
        self.spec, self.device, self.precision = spec, device, precision
        self._graph = Graph.from_bytes(blob)
        self._freed = last_uses(self._graph.nodes, [])

    @torch.inference_mode()
    def run(self, pixels: Tensor, maps: bool = False) -> Activations:
        pre = self.spec.preprocess
        x = ((pixels / 255 - torch.tensor(pre.mean)) / torch.tensor(pre.std)).permute(0, 3, 1, 2)
        values: dict[str, Any] = {**self._graph.weights, INPUT: x}
        spatial = x
        with torch.autocast("cpu", enabled=self.precision == "bfloat16"):
            for name, node in self._graph.nodes.items():
                values[name] = operation(node.op)(*bind(node.args, values, len(x), self.device).values())
                if len(node.shape) == 4 and node.shape[2] > 1:
                    spatial = values[name]
                for source in self._freed[name]:
                    del values[source]
        return Activations(values[self._graph.output].float(), spatial.float() if maps else None)
