"""Train the concept layer from the annotator's labels, and keep the concepts that pass their checks."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import LEAST_LABELS
from mcbm.artifacts.model import ConceptCard, ConceptLayer, Dropped, ScoreMap
from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.models.backbone.locator import blind_when_unseen, by_place
from mcbm.numerics.matmul import linear
from mcbm.services.cbm_trainer.layer.fitting import SAMPLE
from mcbm.services.cbm_trainer.layer.group import Learnt, learn_concepts
from mcbm.services.cbm_trainer.layer.places import learn_by_place
from mcbm.services.cbm_trainer.layer.units import unit_cards
from mcbm.tasks import TrainLayer

_FLOOR = -0.3  # in standard deviations from the training mean
_SAME_SIGNAL = 0.97  # the correlation above which two concepts are one under two names
# With places the bar is lower, since the loser's units can still bear its name. So it is for one that is found only
# where another is, as "square" is on some of the blue squares.
_SAME_WITH_PLACES, _INSIDE, _ECHO = 0.9, 0.95, 0.6


class Detectors(NamedTuple):
    weight: Tensor  # (concepts, width)
    bias: Tensor  # (concepts,)
    place: Tensor | None  # (concepts,)

    def __call__(self, inputs: Tensor) -> Tensor:
        return by_place(inputs, self.weight.to(inputs), self.bias.to(inputs), self.place)


class Statistics(NamedTuple):
    """Of each concept's logits on training images."""

    mean: Tensor
    std: Tensor
    prevalence: Tensor  # the share above 0
    positive: Tensor  # the mean of the positive part

    @property
    def when_present(self) -> Tensor:
        return (self.positive / self.prevalence.clamp(min=1e-9)).clamp(min=1e-3)

    @property
    def when_absent(self) -> Tensor:
        return ((self.mean - self.positive) / (1 - self.prevalence).clamp(min=1e-9)).clamp(max=-1e-3)


def train_layer(task: TrainLayer, context: Context) -> ConceptLayer:
    store, settings = context.store, task.settings
    features, named = store.load(task.features), store.load(task.concepts)
    labels, audits = ([store.load(ref) for ref in refs] for refs in (task.labels, task.audits))
    if features.pooled is None:
        learnt = learn_concepts(len(named.concepts), features, labels, audits, settings, context)
    else:
        dictionary = store.load(named.dictionary)
        learnt = learn_by_place(named, dictionary, features, labels, audits, settings, context)
    sample = features.inputs.take(store, features.rows("train", SAMPLE))
    kept, dropped = _sift(learnt, named.concepts, sample, settings.drop_failed)
    cards = [_card(item, named.concepts[item.source], features.place_names) for item in kept]
    parts = [_stack(kept, sample)] if kept else []
    if features.pooled is not None and not named.phrases_only:
        taken = {item.source for item in kept}
        cards += (own := unit_cards(named, dictionary, features, labels, audits, learnt, taken, context))
        units = torch.tensor([card.unit for card in own], dtype=torch.long)
        assert dictionary.place is not None
        parts.append(Detectors(dictionary.encoder[units], dictionary.encoder_bias[units], dictionary.place[units]))
    if not cards:
        raise InputError(
            f"None of the {len(named.concepts)} concepts passed its checks, so there is no model. For example, "
            f"{dropped[0].name!r} was dropped: {dropped[0].reason}. Add images, or describe them with --domain or "
            "--vocabulary."
        )

    layer = parts[0] if len(parts) == 1 else Detectors(*map(torch.cat, zip(*parts, strict=True)))
    figures = statistics(layer, features, context)
    shares = figures.prevalence.tolist()
    return ConceptLayer(
        **dict(score_map(layer, figures, settings.rectify)),
        when_present=figures.when_present,
        when_absent=figures.when_absent,
        concepts=[card.model_copy(update={"prevalence": share}) for card, share in zip(cards, shares, strict=True)],
        dropped=dropped,
        annotators=sorted({shard.annotator for shard in labels}),
    )


def score_map(layer: Detectors, figures: Statistics, rectify: bool) -> ScoreMap:
    """With places, a score is 0 at the threshold of presence and 1 on a typical image that shows the concept."""
    if layer.place is None:
        mean, std, floor = figures.mean, figures.std, _FLOOR
    else:
        mean, std, floor = torch.zeros_like(figures.mean), figures.when_present, 0.0
    return ScoreMap(**layer._asdict(), mean=mean, std=std, floor=floor if rectify else None)


def statistics(layer: Detectors, features: Features, context: Context) -> Statistics:
    rows, sums = features.rows("train"), torch.zeros(4, len(layer.bias), dtype=torch.float64)
    for _, block in features.inputs.blocks(context.store, rows):
        logits = layer(block.to(context.device)).double()
        sums += torch.stack([logits.sum(0), logits.square().sum(0), (logits > 0).sum(0), logits.relu().sum(0)]).cpu()
    mean, square, prevalence, positive = sums / len(rows)
    std = (square - mean**2).clamp(min=1e-12).sqrt()
    return Statistics(mean.float(), std.float(), prevalence.float(), positive.float())


def _card(item: Learnt, concept: Concept, place_names: Sequence[str]) -> ConceptCard:
    finding = item.finding
    doubts = [finding.failure, *finding.doubts] if finding.failure else finding.doubts
    return ConceptCard(
        name=concept.name,
        phrase=concept.name,
        kind=concept.kind,
        source=item.source,
        place="" if item.place is None else place_names[item.place],
        support=finding.support,
        prevalence=0,
        auc=item.auc if item.place is None or item.auc is not None else finding.evidence.auc,
        judge=finding.judge,
        independent=finding.independent,
        evidence=finding.evidence,
        weak=bool(doubts),
        doubts=doubts,
    )


def _sift(
    learnt: Sequence[Learnt], concepts: Sequence[Concept], sample: Tensor, drop_failed: bool
) -> tuple[list[Learnt], list[Dropped]]:
    dropped, passed = [], []

    def drop(
        source: int,
        cause: Literal["banned", "too few labels", "failed", "duplicate"],
        reason: str,
        twin: int | None = None,
    ) -> None:
        dropped.append(Dropped(name=concepts[source].name, source=source, cause=cause, reason=reason, twin=twin))

    by_source = {item.source: item for item in learnt}
    for source, concept in enumerate(concepts):
        if concept.banned:
            drop(source, "banned", "a reviewer removed it")
        elif (item := by_source.get(source)) is None:
            drop(source, "too few labels", f"it is present, or absent, on fewer than {LEAST_LABELS} training images")
        elif drop_failed and item.finding.failure:
            drop(source, "failed", item.finding.failure)
        else:
            passed.append(item)
    if not (drop_failed and passed):
        return passed, dropped

    # Of two twins, the one that a reviewer labelled or worded stays.
    worded = {source for source, concept in enumerate(concepts) if concept.renamed or concept.merged}
    # Then the better supported, or where the namer knows their places, the one that it listed first.
    passed.sort(key=lambda item: -item.finding.strength if concepts[item.source].place is None else 0)
    passed.sort(key=lambda item: (item.finding.standing != "person", item.source not in worded))
    logits = _stack(passed, sample)(sample)
    profiles = normalize(logits - logits.mean(0), dim=0).T.contiguous()
    correlations = linear(profiles, profiles)
    if passed[0].place is None:
        alike = correlations > _SAME_SIGNAL
    else:
        found = (logits > 0).float()
        inside = found.T @ found >= _INSIDE * found.sum(0)[:, None]
        alike = (correlations > _SAME_WITH_PLACES) | (inside & (correlations > _ECHO))
    kept: list[int] = []
    for index, item in enumerate(passed):
        twins = alike[index, kept].nonzero()[:, 0].tolist()
        if twins and item.finding.standing != "person":
            twin = passed[kept[twins[0]]].source
            drop(item.source, "duplicate", f"the model cannot tell it from {concepts[twin].name!r}", twin)
        else:
            kept.append(index)
    return sorted((passed[index] for index in kept), key=lambda item: item.source), dropped


def _stack(learnt: Sequence[Learnt], sample: Tensor) -> Detectors:
    weight, bias = torch.stack([item.weight for item in learnt]), torch.stack([item.bias for item in learnt])
    if learnt[0].place is None:
        return Detectors(weight, bias, None)
    places = torch.tensor([item.place for item in learnt])
    logits = Detectors(weight, bias, places)(sample)
    return Detectors(*blind_when_unseen(weight, bias, logits.relu().sum(0) / (logits > 0).sum(0).clamp(min=1)), places)
