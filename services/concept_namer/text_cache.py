"""Phrase embeddings, kept per user so that only the first run on a domain pays for them. No image is kept here."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

import torch
from pydantic import Field
from pydantic_settings import BaseSettings
from torch import Tensor

from mcbm.artifacts.shards import Matrix
from mcbm.context import Context
from mcbm.errors import McbmError
from mcbm.models.image_text import image_text
from mcbm.store import FolderBlobs, Store
from mcbm.tasks import ChoosePhrases, ImageTextModel

_CHUNK = 192


class _Environment(BaseSettings):
    mcbm_cache: Path | None = None
    xdg_cache_home: Path = Field(default_factory=lambda: Path.home() / ".cache")


def embed_texts(texts: list[str], model: ImageTextModel, context: Context) -> Tensor:
    """(len(texts), width), unit norm."""
    environment = _Environment()
    cache = Store(FolderBlobs(environment.mcbm_cache or environment.xdg_cache_home / "mcbm"))
    parts = []
    for start in range(0, len(texts), _CHUNK):
        chunk = texts[start : start + _CHUNK]
        identity = json.dumps([model.revision, model.precision, context.device.type, chunk])
        key = f"phrases/{hashlib.sha256(identity.encode()).hexdigest()}"
        values = None
        with suppress(McbmError):  # a damaged or read-only cache only costs time
            values = cache.load(ref).values if (ref := cache.find(key)) else None
        if values is None:
            values = image_text(model, context.device).embed_texts(chunk)
            with suppress(McbmError):
                cache.link(key, cache.save(Matrix(values=values)))
        parts.append(values)
        context.progress.update(ChoosePhrases.activity, start + len(chunk), len(texts))
    return torch.cat(parts)
