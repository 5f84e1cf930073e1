"""How well scores agree with labels."""

import torch
from torch import Tensor

from mcbm.artifacts.labels import ABSENT, PRESENT


def roc_auc(scores: Tensor, labels: Tensor) -> Tensor:
    """Per concept, from (images, concepts) scores and ternary labels. NaN where one of the answers never came."""
    scores, labels = scores.T.contiguous(), labels.T
    negatives = scores.masked_fill(labels != ABSENT, torch.inf).sort(1).values
    beaten = (torch.searchsorted(negatives, scores) + torch.searchsorted(negatives, scores, right=True)) / 2
    present = labels == PRESENT
    return (beaten * present).sum(1) / (present.sum(1) * (labels == ABSENT).sum(1))
