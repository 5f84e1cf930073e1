"""The local image-text model, which embeds images and phrases in one space."""

import json
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors import safe_open
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.errors import InputError
from mcbm.models import hub
from mcbm.models.siglip import encode, pool_regions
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
        self._batch = 256 if device.type == "cuda" else 4  # on a CPU, small batches stay in the cache

    @torch.inference_mode()
    def embed_images(self, images: Sequence[Image.Image]) -> Tensor:
        """(len(images), regions, width), unit norm. The first region is the whole image."""
        tower, side = self._model.vision_model, self._model.config.vision_config.image_size
        mean, std = (torch.tensor(self._preprocess[key], device=self._device) for key in ("image_mean", "image_std"))
        embeddings, resample = [], self._preprocess.get("resample", Image.Resampling.BILINEAR)
        for start in range(0, len(images), self._batch):
            batch = [image.resize((side, side), resample) for image in images[start:][: self._batch]]
            pixels = torch.from_numpy(np.stack([np.asarray(image) for image in batch])).to(self._device)
            inputs = ((pixels / 255 - mean) / std).permute(0, 3, 1, 2).to(self._dtype)
            embeddings.append(pool_regions(tower.head, tower.post_layernorm(encode(tower, tower.embeddings(inputs)))))
        return normalize(torch.cat(embeddings).float(), dim=2).cpu()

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
