"""Made-up features on which a head can learn where the black box draws its boundaries.

A classifier is sure of its own training images, so they say little about its doubts. Blends of images from classes
that it confuses lie where new images do.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_UNBLENDED = 0.35  # the share that starts from one image alone
_VARIATION = 0.48
_AT_ONCE = 16_384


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
    sizes = torch.bincount(labels, minlength=black_box(features[:1]).shape[1])
    by_class, starts = labels.argsort(stable=True), sizes.cumsum(0) - sizes

    def uniform() -> Tensor:
        return torch.rand(count, 1, generator=generator)

    def member(classes: Tensor) -> Tensor:
        return by_class[starts[classes] + (uniform()[:, 0].double() * sizes[classes]).long()]

    def anyone() -> Tensor:
        odds = 1 / sizes[labels] if balanced else torch.ones(len(labels))
        return torch.multinomial(odds, count, replacement=True, generator=generator)

    def rival_class(rows: Tensor) -> Tensor:
        logits = (black_box(features[rows]) / 2).masked_fill_(sizes == 0, -torch.inf)
        odds = logits.scatter_(1, labels[rows, None], -torch.inf).softmax(1)
        return torch.multinomial(odds, 1, generator=generator)[:, 0]

    own = anyone()
    rival = member(torch.cat([rival_class(rows) for rows in own.split(_AT_ONCE)]))
    to_rival, stranger, to_stranger = 0.5 * uniform(), anyone(), 0.3 * uniform()
    kin = labels[anyone()]
    varied = member(kin), member(kin)  # how some class varies, as new conditions might
    blended = uniform() >= _UNBLENDED
    to_rival, to_stranger = to_rival * blended, to_stranger * blended
    shares = [(1 - to_rival) * (1 - to_stranger), to_rival * (1 - to_stranger), to_stranger]
    shares += [torch.full((count, 1), _VARIATION), torch.full((count, 1), -_VARIATION)]
    sources = torch.stack([own, rival, stranger, *varied], dim=1)
    return embedding_bag(sources, features, mode="sum", per_sample_weights=torch.cat(shares, 1))
