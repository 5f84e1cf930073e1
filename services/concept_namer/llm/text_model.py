"""Sentence embeddings from a small local model, for servers that have no embeddings endpoint."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.models import hub


@torch.inference_mode()
def embed_names(names: list[str], model: str, revision: str | None) -> Tensor:
    """(len(names), width), unit norm: the mean of each name's token embeddings."""
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    folder = hub.snapshot_at(model, revision)
    tokeniser, encoder = AutoTokenizer.from_pretrained(folder), AutoModel.from_pretrained(folder).eval()
    parts = []
    for start in range(0, len(names), 256):
        batch = tokeniser(names[start : start + 256], padding=True, truncation=True, return_tensors="pt")
        parts.append((encoder(**batch).last_hidden_state * batch["attention_mask"][..., None]).sum(1))
    return normalize(torch.cat(parts).float(), dim=1)
