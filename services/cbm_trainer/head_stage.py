"""Fit the sparse head, and measure the finished model on test images."""

from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import ConceptLayer, Model, Outcome
from mcbm.context import Context
from mcbm.services.cbm_trainer.calibration import calibration_error, fit_scale
from mcbm.services.cbm_trainer.familiarity import measure_familiarity
from mcbm.services.cbm_trainer.gallery import choose_gallery
from mcbm.services.cbm_trainer.head.ncc import ncc, nec
from mcbm.services.cbm_trainer.head.path import Choice, Solver, heads_at
from mcbm.splits import SPLITS, Split
from mcbm.tasks import TrainHead


class Scored(NamedTuple):
    scores: Tensor  # (images, concepts)
    labels: Tensor  # (images,)
    black_box: Tensor  # (images,) its predictions


def train_head(task: TrainHead, context: Context) -> Outcome:
    store, settings = context.store, task.settings
    features, layer = store.load(task.features), store.load(task.layer)
    train, validation, test = (_scored(features, layer, split, context) for split in SPLITS)
    classes = len(features.classes)
    weights = 1 / torch.bincount(train.labels)[train.labels] if settings.balanced else None
    targets = sorted({task.ncc, *settings.curve})
    choices = heads_at(
        train.scores,
        train.labels,
        validation.scores,
        validation.labels,
        targets,
        classes=classes,
        alpha=settings.alpha,
        tau=settings.tau,
        sample_weight=weights,
        solve=_saga(train, classes, weights, task) if settings.solver == "glm-saga" else None,
        progress=context.progress,
    )
    curve = [_measure(choice, test, settings.tau) for choice in choices]
    head = choices[targets.index(task.ncc)].head
    scale = fit_scale(validation.scores @ head.weight.T + head.bias, _calibration_targets(features, context))
    backbone = store.load(features.backbone)
    model = Model(
        **dict(layer),
        **dict(measure_familiarity(features, store)),
        classes=features.classes,
        head_weight=scale * head.weight,
        head_bias=scale * head.bias,
        tau=settings.tau,
        backbone=backbone.spec,
        backbone_blob=backbone.blob,
        precision=task.precision,
        black_box=features.black_box,
        black_box_weight=features.head_weight,
        black_box_bias=features.head_bias,
    )
    aucs = [card.auc for card in layer.concepts if card.auc is not None]
    metrics = {
        "images": {split: len(features.rows(split)) for split in SPLITS},
        "classes": classes,
        "black_box": {"source": features.black_box, **_accuracy(test.black_box, test.labels)},
        "model": {
            **curve[targets.index(task.ncc)],
            "calibration_error": calibration_error(scale * (test.scores @ head.weight.T + head.bias), test.labels),
            "concepts": len(layer.concepts),
            "concept_macro_auc": fmean(aucs) if aucs else None,
        },
        "curve": curve,
    }
    gallery = choose_gallery(features, train.scores, layer, store)
    return Outcome(model=store.save(model), gallery=store.save(gallery), metrics=metrics)


def _calibration_targets(features: Features, context: Context) -> Tensor:
    """What probabilities should be on validation images, (images, classes).

    A checkpoint that was trained on them gets them all right, so their labels would teach false certainty. The model
    then learns to be as sure as the black box is.
    """
    rows = features.rows("validation")
    if features.saw_validation:
        return features.black_box_logits(features.matrix.take(context.store, rows)).softmax(1).to(context.device)
    # One imagined mistake keeps a faultless validation set from calling for infinite confidence.
    doubt, classes = 1 / (len(rows) + 2), len(features.classes)
    truth = torch.nn.functional.one_hot(features.labels[rows], classes)
    return torch.where(truth > 0, 1 - doubt, doubt / (classes - 1)).to(context.device)


def _scored(features: Features, layer: ConceptLayer, split: Split, context: Context) -> Scored:
    rows = features.rows(split)
    scores = torch.empty(len(rows), len(layer.concepts), device=context.device)
    black_box = torch.empty_like(rows)
    for positions, block in features.matrix.blocks(context.store, rows):
        scores[positions] = layer.scores(layer.logits(block.to(context.device)))
        black_box[positions] = features.black_box_logits(block).argmax(1)
    return Scored(scores, features.labels[rows].to(context.device), black_box.to(context.device))


def _saga(train: Scored, classes: int, weights: Tensor | None, task: TrainHead) -> Solver:
    from mcbm.services.cbm_trainer.head.saga import saga

    solve = partial(saga, train.scores, train.labels, alpha=task.settings.alpha, classes=classes, sample_weight=weights)
    return lambda lam, start: solve(lam, start=start)


def _measure(choice: Choice, test: Scored, tau: float) -> dict[str, Any]:
    head = choice.head
    predicted = torch.addmm(head.bias, test.scores, head.weight.T).argmax(1)
    return {
        "target_ncc": choice.target,
        "ncc": ncc(test.scores, head.weight, tau),
        "nec": nec(head.weight),
        **_accuracy(predicted, test.labels),
        "agreement": float((predicted == test.black_box).double().mean()),
        "concepts_used": int(head.weight.any(0).sum()),
        "validation": {"ncc": choice.ncc, "accuracy": choice.accuracy},
        "solver": {"lam": head.lam, "residual": head.residual, "converged": head.converged},
    }


def _accuracy(predicted: Tensor, labels: Tensor) -> dict[str, float]:
    right, counts = (predicted == labels).double(), torch.bincount(labels)
    per_class = torch.bincount(labels, right)[counts > 0] / counts[counts > 0]
    return {"accuracy": float(right.mean()), "balanced_accuracy": float(per_class.mean())}
