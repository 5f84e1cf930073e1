"""The local image-text model, which embeds images and phrases in one space."""

import json
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import torch
from PIL import Image
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import normalize, pad

from mcbm.errors import InputError
from mcbm.images.batches import as_inputs
from mcbm.models import hub
from mcbm.models.backbone.taps import SIDE, resized
from mcbm.models.siglip import each_alone, encode, pool, region_windows
from mcbm.numerics.device import DTYPES
from mcbm.tasks import ImageTextModel


class ImageText:
    def __init__(self, model: ImageTextModel, device: torch.device) -> None:
        import transformers

        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._folder, self._device, self._dtype = (
            hub.snapshot_at(model.name, model.revision),
            device,
            DTYPES[model.precision],
        )
        config = transformers.AutoConfig.from_pretrained(self._folder)
        if config.model_type != "siglip" or config.vision_config.hidden_act != "gelu_pytorch_tanh":
            raise InputError(f"{model.name} is not a fixed-size SigLIP or SigLIP 2 model. Name one that is.")
        self._model = transformers.AutoModel.from_pretrained(self._folder, dtype=self._dtype).to(device).eval()
        self._preprocess = json.loads((self._folder / "preprocessor_config.json").read_bytes())
        self._head = self._model.vision_model.head
        self._side = config.vision_config.image_size // config.vision_config.patch_size
        self._batch = 256 if device.type == "cuda" else 4  # on a CPU, small batches stay in the cache

    @torch.inference_mode()
    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        """(len(images), regions, width), unit norm: the whole image, then fixed windows."""
        windows = region_windows(self._side).to(self._device)
        return _unit([pool(self._head, patches, windows) for patches in self._patches(images)]).cpu()

    @torch.inference_mode()
    def embed_places(self, images: Sequence[Image.Image], masks: Tensor) -> Tensor:
        """(len(images), places + 1, width), unit norm: under each of (images, places, cells) `masks`, then whole."""
        masks = resized(masks.unflatten(2, (SIDE, SIDE)), [self._side] * 2).flatten(2)
        weights = pad(masks, (0, 0, 0, 1), value=1.0).split(self._batch)
        return _unit([pool(self._head, *pair) for pair in zip(self._patches(images), weights, strict=True)]).cpu()

    @torch.inference_mode()
    def embed_patches(self, images: Sequence[Image.Image]) -> tuple[Tensor, Tensor]:
        """The whole images, (images, width), and each patch, (images, patches, width). Unit norm, on the device."""
        everywhere, wholes, each = region_windows(self._side)[:1].to(self._device), [], []
        for patches in self._patches(images):
            wholes.append(pool(self._head, patches, everywhere)[:, 0])
            each.append(each_alone(self._head, patches))
        return _unit(wholes), _unit(each)

    def _patches(self, images: Sequence[Image.Image]) -> Iterator[Tensor]:
        """(images, patches, width), a batch at a time."""
        tower, side = self._model.vision_model, self._model.config.vision_config.image_size
        for start in range(0, len(images), self._batch):
            inputs = as_inputs(images[start : start + self._batch], side, self._preprocess, self._device)
            yield tower.post_layernorm(encode(tower, tower.embeddings(inputs.to(self._dtype))))

    @torch.inference_mode()
    def embed_texts(self, texts: Sequence[str]) -> Tensor:
        """(len(texts), width), unit norm."""
        # SigLIP was trained on lower-case text, padded to its full length, with no attention mask.
        tokens = self._tokenizer(
            [text.lower() for text in texts],
            padding="max_length",
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        )["input_ids"].to(self._device)
        tower = self._model.text_model
        last = [encode(tower, tower.embeddings(batch))[:, -1] for batch in tokens.split(3 * self._batch)]
        return normalize(tower.head(tower.final_layer_norm(torch.cat(last))).float(), dim=1).cpu()

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import PreTrainedTokenizerFast

        # The first SigLIP's own class needs sentencepiece and a further file, for what tokenizer.json also holds.
        if not (self._folder / "tokenizer.json").is_file():
            raise InputError(f"{self._folder} has no tokenizer.json. Copy it from the model that this one came from.")
        return PreTrainedTokenizerFast.from_pretrained(self._folder)


def _unit(parts: list[Tensor]) -> Tensor:
    return normalize(torch.cat(parts).float(), dim=-1)


@lru_cache(maxsize=1)
def image_text(model: ImageTextModel, device: torch.device) -> ImageText:
    """Loaded once, however many shards a process embeds."""
    return ImageText(model, device)


def logit_scale(model: ImageTextModel) -> float:
    """What turns a cosine into the model's own logit. Read from the file, so that cached phrases need no model."""
    for path in hub.snapshot(model.name).glob("*.safetensors"):
        with safe_open(path, "pt") as weights:
            if "logit_scale" in set(weights.keys()):
                return float(weights.get_tensor("logit_scale").float().exp())
    raise InputError(f"{model.name} is not an image-text model. Set image_text_model to a SigLIP model.")
