"""Fit concepts so that every training image also gets a logit from a layer that never saw its label."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import UNLABELLED
from mcbm.services.cbm_trainer.concept_layer import LayerSolver, Linear, presence_thresholds
from mcbm.services.cbm_trainer.evidence import roc_auc

_FOLDS = 3
_AS_GOOD = 0.002  # of AUC
_OWN_SAY = 0.25  # one concept's AUC is noisy, so the mean of all decides the rest


class Validated(NamedTuple):
    layer: Linear  # above 0 where a concept is present
    unseen: Tensor  # (images, concepts) out-of-fold logits


def fit_validated(
    features: Tensor, labels: Tensor, weight_decays: Sequence[float], degrees: Tensor | None = None
) -> Validated:
    """Each concept gets the strongest of the rising `weight_decays` that is as good as its best, out of fold.

    A smoother concept varies less between training images and new ones, which lets a sparse head rely on it.
    A concept with `degrees` behind all of its labels learns from those.
    """
    solver = LayerSolver(features)
    folds = (torch.arange(len(features), device=features.device) % _FOLDS)[:, None]
    graded = torch.zeros(labels.shape[1], dtype=torch.bool, device=labels.device)
    if degrees is not None:
        graded = (~degrees.isnan() | (labels == UNLABELLED)).all(0)

    def fit(hidden: Tensor, concepts: Tensor, decay: float) -> Linear:
        """The chosen concepts, without the labels of the hidden images. The others get zeros."""
        weight, bias = features.new_zeros(len(concepts), features.shape[1]), features.new_zeros(len(concepts))
        if (part := concepts & ~graded).any():
            weight[part], bias[part] = solver.fit(labels[:, part].masked_fill(hidden, UNLABELLED), decay)
        if degrees is not None and (part := concepts & graded).any():
            weight[part], bias[part] = solver.fit_degrees(degrees[:, part].masked_fill(hidden, torch.nan), decay)
        return Linear(weight, bias)

    trials = []
    for decay in weight_decays:
        unseen = features.new_empty(labels.shape)
        for fold in range(_FOLDS):
            layer = fit(folds == fold, torch.ones_like(graded), decay)
            unseen[fold::_FOLDS] = layer(features[fold::_FOLDS])
        trials.append(unseen)
    aucs = torch.stack([roc_auc(unseen, labels) for unseen in trials])
    aucs = aucs.nanmean(1, keepdim=True).lerp(aucs.nan_to_num(0.5), _OWN_SAY)
    chosen = ((aucs >= aucs.amax(0) - _AS_GOOD) * torch.arange(len(aucs), device=aucs.device)[:, None]).amax(0)

    weight, bias = features.new_empty(labels.shape[1], features.shape[1]), features.new_empty(labels.shape[1])
    for index in chosen.unique().tolist():
        members = chosen == index
        layer = fit(folds < 0, members, weight_decays[index])
        weight[members], bias[members] = layer.weight[members], layer.bias[members]
        unseen[:, members] = trials[index][:, members]
    return Validated(Linear(weight, bias - presence_thresholds(Linear(weight, bias)(features), labels)), unseen)
