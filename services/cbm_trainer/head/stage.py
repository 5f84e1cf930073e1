"""Fit the sparse head, and measure the finished model on test images."""

from collections.abc import Sequence
from functools import partial
from statistics import fmean

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import Figures, Model, Outcome, ScoreMap
from mcbm.context import Context
from mcbm.sampling import covering_sample
from mcbm.services.cbm_trainer.calibration import fit_scale
from mcbm.services.cbm_trainer.evaluation import Scored, curve, details, scored
from mcbm.services.cbm_trainer.familiarity import measure_familiarity
from mcbm.services.cbm_trainer.gallery import choose_gallery
from mcbm.services.cbm_trainer.head.blends import blends
from mcbm.services.cbm_trainer.head.distillation import distilled_heads
from mcbm.services.cbm_trainer.head.path import Choice, Solver, heads_at
from mcbm.services.cbm_trainer.layer.fitting import Linear
from mcbm.services.cbm_trainer.layer.stage import statistics
from mcbm.settings.run import HeadSettings
from mcbm.splits import SPLITS
from mcbm.tasks import MeasureBaseline, TrainHead

_BLENDS_PER_CLASS, _FEWEST_BLENDS, _MOST_BLENDS = 480, 6000, 60_000
_VALIDATION = 10_000  # images that pick and calibrate the heads


def train_head(task: TrainHead, context: Context) -> Outcome:
    store, settings = context.store, task.settings
    features, layer = store.load(task.features), store.load(task.layer)
    validation = scored(features, layer, features.rows("validation", _VALIDATION), context)
    targets = sorted({task.ncc, *settings.curve})
    weak = torch.tensor([card.weak for card in layer.concepts], device=context.device)
    choices = _heads(features, layer, validation, targets, settings, task.seed, context, weak)
    points = curve(choices, features, layer, settings.tau, context)
    head = choices[targets.index(task.ncc)].head
    scale = fit_scale(validation.scores @ head.weight.T + head.bias, _calibration_targets(features, context))
    backbone = store.load(features.backbone)
    model = Model(
        **dict(layer),
        **dict(measure_familiarity(features, store)),
        classes=features.classes,
        head_weight=scale * head.weight.cpu(),
        head_bias=scale * head.bias.cpu(),
        tau=settings.tau,
        backbone=backbone.spec,
        backbone_blob=backbone.blob,
        precision=task.precision,
        black_box=features.black_box,
        black_box_weight=features.head_weight,
        black_box_bias=features.head_bias,
    )
    metrics = details(features, layer, scale * head.weight, scale * head.bias, settings.tau, context)
    aucs = [card.auc for card in layer.concepts if card.auc is not None]
    metrics["model"] |= points[targets.index(task.ncc)]
    metrics["model"] |= {"concepts": len(layer.concepts), "concept_macro_auc": fmean(aucs) if aucs else None}
    metrics |= {"curve": points, "images": {split: len(features.rows(split)) for split in SPLITS}}
    gallery = choose_gallery(features, layer, context)
    return Outcome(model=store.save(model), gallery=store.save(gallery), metrics=metrics)


def measure_baseline(task: MeasureBaseline, context: Context) -> Figures:
    """The same kind of head at the same NCC, on a layer whose names should be worth nothing."""
    features, like = context.store.load(task.features), context.store.load(task.layer)
    layer: ScoreMap = like
    if task.randomise:
        weight = torch.randn(like.weight.shape, generator=torch.Generator().manual_seed(task.seed))
        mean, std, _, _ = statistics(Linear(weight, like.bias), features, context)
        layer = ScoreMap(weight=weight, bias=like.bias, mean=mean, std=std, floor=like.floor)
    validation = scored(features, layer, features.rows("validation", _VALIDATION), context)
    choices = _heads(features, layer, validation, [task.ncc], task.settings, task.seed, context)
    (point,) = curve(choices, features, layer, task.settings.tau, context)
    return Figures(values={key: point[key] for key in ("accuracy", "ncc", "nec")} | {"concepts": len(layer.bias)})


def _heads(
    features: Features,
    layer: ScoreMap,
    validation: Scored,
    targets: Sequence[float],
    settings: HeadSettings,
    seed: int,
    context: Context,
    weak: Tensor | None = None,
) -> list[Choice]:
    classes = len(features.classes)
    if settings.solver == "distilled":
        count = min(max(_BLENDS_PER_CLASS * classes, _FEWEST_BLENDS), _MOST_BLENDS)
        rows = covering_sample(features.rows("train"), features.labels, _MOST_BLENDS)
        made = blends(
            features.matrix.take(context.store, rows),
            features.labels[rows],
            features.black_box_logits,
            count=count,
            balanced=settings.balanced,
            generator=torch.Generator().manual_seed(seed),
        ).to(context.device)
        scores, teacher = layer.scores(layer.logits(made)), _teacher(features, made, settings.balanced)
        del made
        return distilled_heads(
            scores,
            teacher,
            *validation,
            targets,
            tau=settings.tau,
            max_iterations=settings.iterations,
            progress=context.progress,
            weak=weak,
        )
    train = scored(features, layer, features.rows("train"), context)
    weights = 1 / torch.bincount(train.labels)[train.labels] if settings.balanced else None
    return heads_at(
        *train,
        *validation,
        targets,
        classes=classes,
        alpha=settings.alpha,
        tau=settings.tau,
        sample_weight=weights,
        solve=_saga(train, classes, weights, settings.alpha, seed) if settings.solver == "glm-saga" else None,
        max_iterations=settings.iterations,
        progress=context.progress,
    )


def _teacher(features: Features, values: Tensor, balanced: bool) -> Tensor:
    """The black box's probabilities; for a balanced head, with the classes' frequencies divided out."""
    logits = features.black_box_logits(values)
    if balanced:
        logits -= torch.bincount(features.labels[features.rows("train")]).log().to(logits)
    return logits.log_softmax(1).clamp_(min=-30).exp_()


def _saga(train: Scored, classes: int, weights: Tensor | None, alpha: float, seed: int) -> Solver:
    from mcbm.services.cbm_trainer.head.saga import saga

    solve = partial(saga, train.scores, train.labels, alpha=alpha, classes=classes, sample_weight=weights, seed=seed)
    return lambda lam, start: solve(lam, start=start)


def _calibration_targets(features: Features, context: Context) -> Tensor:
    """What probabilities should be on validation images, (images, classes).

    A checkpoint that was trained on them gets them all right, so their labels would teach false certainty. The model
    then learns to be as sure as the black box is.
    """
    rows = features.rows("validation", _VALIDATION)
    if features.saw_validation:
        return features.black_box_logits(features.matrix.take(context.store, rows)).softmax(1).to(context.device)
    # One imagined mistake keeps a faultless validation set from calling for infinite confidence.
    doubt, classes = 1 / (len(rows) + 2), len(features.classes)
    truth = torch.nn.functional.one_hot(features.labels[rows], classes)
    return torch.where(truth > 0, 1 - doubt, doubt / (classes - 1)).to(context.device)
