"""A self-supervised vision model, whose patches are alike wherever they show the same part of a thing."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor

from mcbm.errors import InputError
from mcbm.images.batches import as_inputs
from mcbm.models import hub
from mcbm.models.backbone.taps import SIDE, resized
from mcbm.numerics.device import DTYPES
from mcbm.tasks import PartModel

_PATCHES = 16  # a side, as the model was trained


class Patches(NamedTuple):
    features: Tensor  # (images, cells, width)
    attention: Tensor  # (images, cells): how much the class token reads from each, which marks the object


class PatchEncoder:
    def __init__(self, model: PartModel, device: torch.device) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        folder, self._device, self._dtype = hub.snapshot_at(model.name, model.revision), device, DTYPES[model.precision]
        if transformers.AutoConfig.from_pretrained(folder).model_type != "dinov2":
            raise InputError(f"{model.name} is not a DINOv2 model. Set part_model to one that is.")
        self._model = transformers.AutoModel.from_pretrained(folder, dtype=self._dtype, attn_implementation="eager")
        self._model.to(device).eval()
        self._preprocess = json.loads((folder / "preprocessor_config.json").read_bytes())
        self._batch = 64 if device.type == "cuda" else 4

    @torch.inference_mode()
    def encode(self, images: Sequence[Image.Image]) -> Patches:
        """On the model's device."""
        side, parts = _PATCHES * self._model.config.patch_size, []
        for start in range(0, len(images), self._batch):
            inputs = as_inputs(images[start : start + self._batch], side, self._preprocess, self._device)
            output = self._model(pixel_values=inputs.to(self._dtype), output_attentions=True)
            attention = output.attentions[-1][:, :, 0].float().mean(1)
            both = torch.cat([output.last_hidden_state.float(), attention[..., None]], 2)
            parts.append(on_grid(both[:, 1:]))
        patches = torch.cat(parts)
        return Patches(patches[..., :-1], patches[..., -1])


def on_grid(patches: Tensor) -> Tensor:
    """(images, patches, n) in a square of any size to (images, cells, n)."""
    side = round(patches.shape[1] ** 0.5)
    return resized(patches.mT.unflatten(2, (side, side)), [SIDE, SIDE]).flatten(2).mT


@lru_cache(maxsize=1)
def patch_encoder(model: PartModel, device: torch.device) -> PatchEncoder:
    """Loaded once, however many shards a process inspects."""
    return PatchEncoder(model, device)
