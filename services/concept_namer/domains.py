"""Narrow the vocabulary to the data. Offered everything, an image-text model calls a bird a mixing console."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from mcbm.services.concept_namer.vocabulary import Domain

_MOST_DOMAINS = 3
_LEAST_SHARE = 0.15  # of the images, for any domain after the first


def fitting_domains(
    images: Tensor, stated: str | None, domains: Sequence[Domain], embed: Callable[[list[str]], Tensor]
) -> list[Domain]:
    """The domains that the image embeddings, (images, width), vote for. One that the user `stated` comes first."""
    cues = embed([cue for domain in domains for cue in domain.cues])
    owners = torch.tensor([index for index, domain in enumerate(domains) for _ in domain.cues])
    shares = torch.bincount(owners[(images @ cues.T).argmax(1)], minlength=len(domains)) / len(images)
    order = shares.argsort(descending=True, stable=True).tolist()
    first = order[0]
    if stated:
        captions = embed([f"a photo of {domain.name}" for domain in domains])
        similarity = torch.cat([cues, captions]) @ embed([f"a photo of {stated}"])[0]
        first = int(torch.cat([owners, torch.arange(len(domains))])[similarity.argmax()])
    others = [index for index in order if index != first and shares[index] >= _LEAST_SHARE]
    return [domains[index] for index in [first, *others][:_MOST_DOMAINS]]
