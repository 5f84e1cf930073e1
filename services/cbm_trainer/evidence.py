"""How well scores agree with labels."""

import torch
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED

_LEAST_PAIRS = 100


def roc_auc(scores: Tensor, labels: Tensor) -> Tensor:
    """Per concept, from (images, concepts) scores and ternary labels. NaN where one of the answers never came."""
    scores, labels = scores.T.contiguous(), labels.T
    negatives = scores.masked_fill(labels != ABSENT, torch.inf).sort(1).values
    beaten = (torch.searchsorted(negatives, scores) + torch.searchsorted(negatives, scores, right=True)) / 2
    present = labels == PRESENT
    return (beaten * present).sum(1) / (present.sum(1) * (labels == ABSENT).sum(1))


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
    right, pairs = scores.new_zeros(2, scores.shape[1])
    for members in classes.argsort(stable=True).split(classes.unique(return_counts=True)[1].tolist()):
        own = labels[members]
        count = (own == PRESENT).sum(0) * (own == ABSENT).sum(0)
        right += count * roc_auc(scores[members], own).nan_to_num()
        pairs += count
    return torch.div(right, pairs).masked_fill(pairs < _LEAST_PAIRS, torch.nan)


def beats_chance(auc: Tensor, labels: Tensor) -> Tensor:
    """Whether each AUC is three standard errors above what unrelated labels would give (Mann and Whitney's test)."""
    present, absent = (labels == PRESENT).sum(0), (labels == ABSENT).sum(0)
    return auc - 0.5 >= 3 * ((present + absent + 1) / (12 * present * absent)).sqrt()
