"""How well scores agree with labels."""

import torch
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED
from mcbm.numerics.top_k import sorted_rows_

_LEAST_PAIRS = 100


def roc_auc(scores: Tensor, labels: Tensor) -> Tensor:
    """Per concept, from (images, concepts) scores and ternary labels. NaN where one of the answers never came."""
    right, pairs = _ordered_pairs(scores, labels, labels.new_zeros(len(labels)))
    return right / pairs


def average_precision(scores: Tensor, labels: Tensor) -> Tensor:
    """Per concept, like `roc_auc`."""
    ranked = labels.gather(0, scores.argsort(dim=0, descending=True, stable=True))
    present = ranked == PRESENT
    precision = present.cumsum(0) / (ranked != UNLABELLED).cumsum(0).clamp(min=1)
    return (precision * present).sum(0) / present.sum(0)


def within_class_auc(scores: Tensor, labels: Tensor, classes: Tensor) -> Tensor:
    """ROC-AUC over pairs of images from one class, per concept. NaN where there are too few such pairs.

    A score that only detects classes cannot order these pairs, whatever its overall AUC.
    """
    right, pairs = _ordered_pairs(scores, labels, classes)
    return (right / pairs).masked_fill(pairs < _LEAST_PAIRS, torch.nan)


def _ordered_pairs(scores: Tensor, labels: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """Per concept, of the pairs of a present and an absent image from one of `groups`, (images,): how many the scores
    put in the right order, with a tie as half, and how many there are.
    """
    # One whole number holds an image's group, its score and its label, so a single sort orders everything.
    bits = (scores.T.float() + 0.0).contiguous().view(torch.int32).long()  # adding 0 turns -0 into 0
    rank = torch.where(bits < 0, -1 - bits, bits + 2**31)  # rises with the score, from 0 to 2³²
    keys = sorted_rows_((groups.long() << 34) + (rank << 2) + (labels.T - UNLABELLED))
    present, absent = ((keys & 3) == value - UNLABELLED for value in (PRESENT, ABSENT))
    up_to = absent.cumsum(1)  # among equal scores, the absent images come before the present ones
    before = up_to - absent.long()

    def at_start(runs: Tensor) -> Tensor:
        """The absent images before each run of equal values."""
        return (before * (runs.diff(prepend=runs[:, :1]) != 0)).cummax(1).values

    right = ((up_to + at_start(keys >> 2) - 2 * at_start(keys >> 34)) * present).sum(1) / 2
    counts = keys.new_zeros(2, len(keys), int(groups.max()) + 1 if len(groups) else 0)
    for count, answers in zip(counts, (present, absent), strict=True):
        count.scatter_add_(1, keys >> 34, answers.long())
    return right, counts.prod(0).sum(1)


def beats_chance(auc: Tensor, labels: Tensor) -> Tensor:
    """Whether each AUC is three standard errors above what unrelated labels would give (Mann and Whitney's test)."""
    present, absent = (labels == PRESENT).sum(0), (labels == ABSENT).sum(0)
    return auc - 0.5 >= 3 * ((present + absent + 1) / (12 * present * absent)).sqrt()
