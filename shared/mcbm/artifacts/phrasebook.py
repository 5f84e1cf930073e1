"""Phrases as the local image-text model sees them, and how it judges an image by them.

Raw image-text similarity says little: "iridescent legs" has a top 10% of images like any other phrase. So a phrase
only ever competes with its *siblings*, the alternatives for the same thing, and it can lose on every image.
"""

import torch
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED
from mcbm.store import Artifact

_CLEAR_LOSS = 1.0  # in logits; a closer second place is left unlabelled


class Phrasebook(Artifact):
    texts: list[str]
    kinds: list[str]
    nameable: Tensor  # (phrases,) False for phrases that only compete: foils, and banned names
    families: Tensor  # (phrases,) siblings share a number
    embeddings: Tensor  # (phrases, width), scaled so that their product with an image's embedding is a logit
    names: Tensor  # (phrases, width) the bare texts' unit embeddings, for merging
    domains: list[str]  # of the built-in vocabulary, best fit first
    model: str

    def probabilities(self, images: Tensor) -> Tensor:
        """Image embeddings (images, regions, width) to (images, phrases): a softmax within each family."""
        logits = (images @ self.embeddings.T).logsumexp(1)
        odds = (logits - self._over_family(logits, "amax")).exp()
        return odds / self._over_family(odds, "sum")

    def verdicts(self, probabilities: Tensor) -> Tensor:
        """(images, phrases): present where a phrase beats its siblings, absent where it clearly loses."""
        behind = (self._over_family(probabilities, "amax") / probabilities).log()
        return torch.where(behind == 0, PRESENT, torch.where(behind > _CLEAR_LOSS, ABSENT, UNLABELLED)).to(torch.int8)

    def _over_family(self, values: Tensor, reduction: str) -> Tensor:
        index = self.families.expand_as(values)
        pooled = values.new_zeros(len(values), int(self.families.max()) + 1)
        return pooled.scatter_reduce_(1, index, values, reduction, include_self=False).gather(1, index)
