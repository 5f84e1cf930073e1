"""Fit concepts so that every training image also gets a logit from a layer that never saw its label."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import UNLABELLED
from mcbm.services.cbm_trainer.layer.evidence import roc_auc
from mcbm.services.cbm_trainer.layer.fitting import Axes, LayerSolver, Linear, presence_thresholds
from mcbm.settings.run import LayerSettings

_STRONGER = (1.0, 6.0, 36.0)  # multiples of the weight decay
_FOLDS = 3
_AS_GOOD = 0.002  # of AUC
_OWN_SAY = 0.25  # one concept's AUC is noisy, so the mean of all decides the rest


class Validated(NamedTuple):
    layer: Linear  # above 0 where a concept is present
    unseen: Tensor  # (images, concepts) out-of-fold logits


class Trials(NamedTuple):
    """Some concepts, each fitted with every one of the rising weight decays."""

    weight: Tensor  # (decays, concepts, width)
    bias: Tensor  # (decays, concepts)
    unseen: Tensor  # (decays, concepts, images)
    aucs: Tensor  # (decays, concepts), out of fold


def try_decays(turned: Tensor, axes: Axes, labels: Tensor, degrees: Tensor, settings: LayerSettings) -> Trials:
    """`labels` and `degrees` are (images, concepts). A concept with degrees behind all its labels learns from those."""
    solver, (images, concepts) = LayerSolver(turned, axes, settings.iterations), labels.shape
    decays = settings.weight_decay * turned.new_tensor(_STRONGER if settings.tune else _STRONGER[:1])
    graded = (~degrees.isnan() | (labels == UNLABELLED)).all(0) & settings.graded
    folds = torch.arange(images, device=turned.device) % _FOLDS
    hidden = folds[:, None] == torch.arange(_FOLDS + 1, device=turned.device)  # the last fit sees every label

    # All folds and decays are solved together, so that each pass over the features serves many models.
    weight = turned.new_empty(_FOLDS + 1, len(decays), concepts, turned.shape[1])
    bias = turned.new_empty(weight.shape[:-1])
    for fit, part, targets, blank in (
        (solver.fit, ~graded, labels, UNLABELLED),
        (solver.fit_degrees, graded, degrees, torch.nan),
    ):
        if count := int(part.sum()):
            shape = (_FOLDS + 1, len(decays), count)
            shown = targets[:, None, None, part].masked_fill(hidden[:, :, None, None], blank)
            layer = fit(shown.expand(-1, *shape).flatten(1), decays[:, None].expand(shape).flatten())
            weight[:, :, part], bias[:, :, part] = layer.weight.unflatten(0, shape), layer.bias.unflatten(0, shape)

    logits = Linear(weight.flatten(0, 2), bias.flatten())(turned).view(images, _FOLDS + 1, -1)
    unseen = logits[torch.arange(images, device=turned.device), folds]
    repeated, each = labels.repeat(1, len(decays)), (len(decays), concepts)
    thresholds = presence_thresholds(logits[:, -1], repeated).view(each)
    return Trials(
        weight[-1].clone(), bias[-1] - thresholds, unseen.T.unflatten(0, each), roc_auc(unseen, repeated).view(each)
    )


def choose_decays(trials: Sequence[Trials]) -> list[Validated]:
    """Each concept gets the strongest decay that is as good as its best, out of fold.

    A smoother concept varies less between training images and new ones, which lets a sparse head rely on it.
    """
    mean = torch.cat([trial.aucs for trial in trials], 1).nanmean(1, keepdim=True)
    chosen = []
    for trial in trials:
        aucs = mean.lerp(trial.aucs.nan_to_num(0.5), _OWN_SAY)
        decays, concepts = (torch.arange(size, device=aucs.device) for size in aucs.shape)
        best = ((aucs >= aucs.amax(0) - _AS_GOOD) * decays[:, None]).amax(0), concepts
        chosen.append(Validated(Linear(trial.weight[best], trial.bias[best]), trial.unseen[best].T))
    return chosen
