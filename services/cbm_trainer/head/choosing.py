"""Give a solver its problem: the head that ships, and the others that the accuracy curve reports."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import ConceptCard, ScoreMap
from mcbm.context import Context
from mcbm.models.backbone.locator import FIRST_PART
from mcbm.sampling import covering_sample
from mcbm.services.cbm_trainer.evaluation import Scored, scored
from mcbm.services.cbm_trainer.head.blends import blends
from mcbm.services.cbm_trainer.head.distillation import Preference, distilled_heads
from mcbm.services.cbm_trainer.head.path import Choice, Solver, heads_at
from mcbm.settings.run import HeadSettings

VALIDATION = 10_000  # images that pick and calibrate the heads

_BLENDS_PER_CLASS, _FEWEST_BLENDS, _MOST_BLENDS = 480, 6000, 60_000
_FAMILIAR = 2000  # training images, whose explanations are held to the target too
# How much more than a phrase's own detector another concept must help to keep a weight.
_SHARED_COST, _WEAK_COST, _UNNAMED_COST = 1.25, 2.0, 3.0
_UNNAMED_SCALE = 0.5
_AS_FAITHFUL = 0.005  # of agreement with the black box


def choose_heads(
    features: Features,
    layer: ScoreMap,
    cards: Sequence[ConceptCard] | None,
    target: float,
    others: Sequence[float],
    settings: HeadSettings,
    seed: int,
    context: Context,
) -> list[Choice]:
    """The head for `target`, on which `others` have no bearing, then theirs. Without `cards`, none is preferred."""
    validation = scored(features, layer, features.rows("validation", VALIDATION), context)
    if settings.solver == "distilled":
        return _distilled(features, layer, cards, validation, target, others, settings, seed, context)
    train, classes = scored(features, layer, features.rows("train"), context), len(features.classes)
    weights = 1 / torch.bincount(train.labels)[train.labels] if settings.balanced else None
    solve = partial(
        heads_at,
        *train,
        *validation,
        classes=classes,
        alpha=settings.alpha,
        tau=settings.tau,
        sample_weight=weights,
        solve=_saga(train, classes, weights, settings.alpha, seed) if settings.solver == "glm-saga" else None,
        max_iterations=settings.iterations,
        progress=context.progress,
    )
    return solve([target]) + (solve(others) if others else [])


def _distilled(
    features: Features,
    layer: ScoreMap,
    cards: Sequence[ConceptCard] | None,
    validation: Scored,
    target: float,
    others: Sequence[float],
    settings: HeadSettings,
    seed: int,
    context: Context,
) -> list[Choice]:
    """Where plainer concepts follow the black box as well as all do, they are used alone."""
    store, device, width = context.store, context.device, features.head_weight.shape[1]
    rows = covering_sample(features.rows("train"), features.labels, _MOST_BLENDS)
    values = features.matrix.take(store, rows)
    logits = torch.cat([layer.logits(block) for _, block in features.inputs.blocks(store, rows)])
    # A logit is linear in the features at its place, so images are blended by blending their logits.
    made = blends(
        torch.cat([values, logits], 1),
        features.labels[rows],
        lambda both: features.black_box_logits(both[:, :width]),
        count=min(max(_BLENDS_PER_CLASS * len(features.classes), _FEWEST_BLENDS), _MOST_BLENDS),
        balanced=settings.balanced,
        generator=torch.Generator().manual_seed(seed),
    ).to(device)
    scores, teacher = layer.scores(made[:, width:]), _teacher(features, made[:, :width], settings.balanced)
    familiar = layer.scores(logits[:_FAMILIAR]).to(device)
    del made, logits
    preference = _preference(cards, device) if cards else None

    def fit(among: Tensor | slice, targets: Sequence[float]) -> list[Choice]:
        return distilled_heads(
            scores[:, among],
            teacher,
            validation.scores[:, among],
            validation.labels,
            targets,
            tau=settings.tau,
            max_iterations=settings.iterations,
            progress=context.progress,
            preference=preference and Preference(*(part[among] for part in preference)),
            also_short=familiar[:, among],
        )

    choices = fit(slice(None), [target, *others])
    plainer = _plainer(cards or (), features.place_names)
    if not plainer:
        return choices
    held_out = features.matrix.take(store, features.rows("validation", VALIDATION))
    theirs = features.black_box_logits(torch.cat([values[:_FAMILIAR], held_out])).argmax(1).to(device)
    inputs = torch.cat([familiar, validation.scores])

    def agreement(choice: Choice) -> float:
        return float(((inputs @ choice.head.weight.T + choice.head.bias).argmax(1) == theirs).float().mean())

    least = agreement(choices[0]) - _AS_FAITHFUL
    for among in (chosen.to(device) for chosen in plainer):
        (plain,) = fit(among, [target])
        weight = torch.zeros_like(choices[0].head.weight).masked_scatter_(among, plain.head.weight)
        plain = replace(plain, head=replace(plain.head, weight=weight))
        if agreement(plain) < least:
            break
        choices[0] = plain
    return choices


def _plainer(cards: Sequence[ConceptCard], place_names: Sequence[str]) -> list[Tensor]:
    """Ever smaller sets of concepts, each easier to read: the phrases' own detectors, then those of parts alone."""
    own = [card.unit is None for card in cards]
    of_parts = [card.unit is None and card.place not in place_names[:FIRST_PART] for card in cards]
    steps = (([True] * len(cards), own), (own, of_parts))
    return [torch.tensor(fewer) for more, fewer in steps if any(fewer) and fewer != more]


def _preference(cards: Sequence[ConceptCard], device: torch.device) -> Preference:
    def cost(card: ConceptCard) -> float:
        return (
            _UNNAMED_COST
            if card.phrase is None
            else _WEAK_COST
            if card.weak
            else 1
            if card.unit is None
            else _SHARED_COST
        )

    scales = torch.tensor([_UNNAMED_SCALE if card.phrase is None else 1.0 for card in cards], device=device)
    return Preference(torch.tensor(list(map(cost, cards)), device=device), scales / scales.max())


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
