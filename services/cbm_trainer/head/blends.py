"""Made-up features on which a head can learn where the black box draws its boundaries.

A classifier is sure of its own training images, so they say little about its doubts. Blends of images from classes
that it confuses lie where new images do.
"""

from collections.abc import Callable

import torch
from torch import Tensor

_UNBLENDED = 0.35  # the share that starts from one image alone
_VARIATION = 0.48


def blends(
    features: Tensor,
    labels: Tensor,
    black_box: Callable[[Tensor], Tensor],
    *,
    count: int,
    balanced: bool,
    generator: torch.Generator,
) -> Tensor:
    """(count, width), from training features (images, width) and their classes."""
    logits = black_box(features)
    sizes = torch.bincount(labels, minlength=logits.shape[1])
    by_class, starts = labels.argsort(stable=True), sizes.cumsum(0) - sizes

    def uniform() -> Tensor:
        return torch.rand(count, 1, generator=generator)

    def member(classes: Tensor) -> Tensor:
        return features[by_class[starts[classes] + (uniform()[:, 0].double() * sizes[classes]).long()]]

    def anyone() -> Tensor:
        odds = 1 / sizes[labels] if balanced else torch.ones(len(labels))
        return torch.multinomial(odds, count, replacement=True, generator=generator)

    own = anyone()
    rivals = (logits[own] / 2).masked_fill(sizes == 0, -torch.inf).scatter(1, labels[own, None], -torch.inf)
    rival = member(torch.multinomial(rivals.softmax(1), 1, generator=generator)[:, 0])
    blended = features[own].lerp(rival, 0.5 * uniform()).lerp_(features[anyone()], 0.3 * uniform())
    kin = labels[anyone()]
    variation = _VARIATION * (member(kin) - member(kin))  # how some class varies, as new conditions might
    return torch.where(uniform() < _UNBLENDED, features[own], blended) + variation
