"""Fit the sparse head, and measure the finished model on test images."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import ConceptLayer, Figures, Model, Outcome, ScoreMap
from mcbm.context import Context
from mcbm.services.cbm_trainer.calibration import fit_scale
from mcbm.services.cbm_trainer.evaluation import curve, details, scored
from mcbm.services.cbm_trainer.familiarity import measure_familiarity
from mcbm.services.cbm_trainer.gallery import choose_gallery
from mcbm.services.cbm_trainer.head.choosing import VALIDATION, choose_heads
from mcbm.services.cbm_trainer.layer.stage import Detectors, score_map, statistics
from mcbm.services.cbm_trainer.phrases_alone import yes_no_accuracy
from mcbm.splits import SPLITS
from mcbm.tasks import MeasureBaseline, TrainHead

_GLANCE = 4096  # training images that set random detectors' thresholds


def train_head(task: TrainHead, context: Context) -> Outcome:
    store, settings = context.store, task.settings
    features, layer = store.load(task.features), store.load(task.layer)
    others = sorted(set(settings.curve) - {task.ncc})
    choices = choose_heads(features, layer, layer.concepts, task.ncc, others, settings, task.seed, context)
    points = curve(choices, features, layer, settings.tau, context)
    layer, weight = _in_use(layer, choices[0].head.weight)
    bias = choices[0].head.bias
    validation = scored(features, layer, features.rows("validation", VALIDATION), context)
    scale = fit_scale(validation.scores @ weight.T + bias, _calibration_targets(features, context))
    backbone = store.load(features.backbone)
    model = Model(
        **dict(layer),
        **dict(measure_familiarity(features, store)),
        classes=features.classes,
        head_weight=scale * weight.cpu(),
        head_bias=scale * bias.cpu(),
        tau=settings.tau,
        backbone=backbone.spec,
        backbone_blob=backbone.blob,
        locator=features.locator,
        precision=task.precision,
        black_box=features.black_box,
        black_box_weight=features.head_weight,
        black_box_bias=features.head_bias,
    )
    metrics = details(features, layer, scale * weight, scale * bias, settings.tau, context)
    aucs = [card.auc for card in layer.concepts if card.auc is not None]
    metrics["model"] |= points[0] | {
        "yes_no_accuracy": yes_no_accuracy(features, layer, _phrases(layer, weight), context),
        "concepts": len(layer.concepts),
        "concept_macro_auc": fmean(aucs) if aucs else None,
    }
    metrics["curve"] = sorted(points, key=lambda point: point["target_ncc"])
    metrics["images"] = {split: len(features.rows(split)) for split in SPLITS}
    gallery = choose_gallery(features, layer, context)
    return Outcome(model=store.save(model), gallery=store.save(gallery), metrics=metrics)


def measure_baseline(task: MeasureBaseline, context: Context) -> Figures:
    """The same kind of head at the same target, on a layer whose names should be worth nothing."""
    features, like = context.store.load(task.features), context.store.load(task.layer)
    layer = _randomised(like, features, task.seed, context) if task.randomise else like
    choices = choose_heads(features, layer, None, task.ncc, [], task.settings, task.seed, context)
    (point,) = curve(choices, features, layer, task.settings.tau, context)
    figures = {key: point[key] for key in ("accuracy", "ncc", "nec", "predicted_ncc")}
    return Figures(values=figures | {"concepts": len(layer.bias)})


def _in_use(layer: ConceptLayer, weight: Tensor) -> tuple[ConceptLayer, Tensor]:
    """Without the units that the head has no use for. A phrase's own detector stays, to be asked about."""
    kept = weight.any(0).cpu() | torch.tensor([card.unit is None for card in layer.concepts])
    kept[0] |= not kept.any()
    return layer.only(kept), weight[:, kept]


def _phrases(layer: ConceptLayer, weight: Tensor) -> Sequence[str | None]:
    return [card.phrase if used else None for card, used in zip(layer.concepts, weight.any(0).tolist(), strict=True)]


def _randomised(like: ConceptLayer, features: Features, seed: int, context: Context) -> ScoreMap:
    """Random directions. With places, each reads the same one as its model, and is found on as many images."""
    weight = torch.randn(like.weight.shape, generator=torch.Generator().manual_seed(seed))
    layer = Detectors(weight, like.bias, like.place)
    if like.place is not None:
        logits = layer(features.inputs.take(context.store, features.rows("train", _GLANCE))).sort(0, descending=True)[0]
        ranks = torch.tensor([[int(card.prevalence * (len(logits) - 1)) for card in like.concepts]])
        layer = layer._replace(bias=like.bias - logits.gather(0, ranks)[0])
    return score_map(layer, statistics(layer, features, context), like.floor is not None)


def _calibration_targets(features: Features, context: Context) -> Tensor:
    """What probabilities should be on validation images, (images, classes).

    A checkpoint that was trained on them gets them all right, so their labels would teach false certainty. The model
    then learns to be as sure as the black box is.
    """
    rows = features.rows("validation", VALIDATION)
    if features.saw_validation:
        return features.black_box_logits(features.matrix.take(context.store, rows)).softmax(1).to(context.device)
    # One imagined mistake keeps a faultless validation set from calling for infinite confidence.
    doubt, classes = 1 / (len(rows) + 2), len(features.classes)
    truth = torch.nn.functional.one_hot(features.labels[rows], classes)
    return torch.where(truth > 0, 1 - doubt, doubt / (classes - 1)).to(context.device)
