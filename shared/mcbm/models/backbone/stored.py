"""The run's backbone, ready to use in a stage."""

from functools import lru_cache

import torch

from mcbm.artifacts.data import BackboneWeights
from mcbm.models.backbone.runtime import Backbone
from mcbm.settings.run import Precision
from mcbm.store import Ref, Store


@lru_cache(maxsize=1)
def stored_backbone(ref: Ref[BackboneWeights], store: Store, device: torch.device, precision: Precision) -> Backbone:
    """Built once, however many shards a process extracts."""
    weights = store.load(ref)
    return Backbone(weights.spec, weights.blob, device, precision)
