"""Train the concept layer from the annotator's labels, and keep the concepts that pass their checks."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import LEAST_LABELS
from mcbm.artifacts.model import ConceptCard, ConceptLayer, Dropped
from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.numerics.matmul import linear
from mcbm.services.cbm_trainer.layer.fitting import Axes, Linear
from mcbm.services.cbm_trainer.layer.group import ConceptGroup, Learnt
from mcbm.tasks import TrainLayer

_GROUP = 256
_FLOOR = -0.3  # in standard deviations from the training mean
_SAME_SIGNAL = 0.97  # the correlation above which two concepts are one under two names
_SAMPLE = 8192  # training images that give the solver its axes, and show which concepts are twins


def train_layer(task: TrainLayer, context: Context) -> ConceptLayer:
    store = context.store
    features, concepts = store.load(task.features), store.load(task.concepts).concepts
    labels, audits = ([store.load(ref) for ref in refs] for refs in (task.labels, task.audits))
    learnt: list[Learnt] = []
    sample = features.matrix.take(store, features.rows("train", _SAMPLE))
    axes = Axes(sample.to(context.device))
    for first in range(0, len(concepts), _GROUP):
        group = ConceptGroup(range(first, min(first + _GROUP, len(concepts))), features, labels, audits)
        learnt += group.learn(axes, task.settings, context, len(concepts))
    kept, dropped = _sift(learnt, concepts, sample, task.settings.drop_failed)
    if not kept:
        raise InputError(
            f"None of the {len(concepts)} concepts passed its checks, so there is no model. For example, "
            f"{dropped[0].name!r} was dropped: {dropped[0].reason}. Add images, or describe them with --domain or "
            "--vocabulary."
        )

    layer = _stack(kept)
    mean, std, prevalence, positive = statistics(layer, features, context)
    cards = []
    for item, share in zip(kept, prevalence.tolist(), strict=True):
        concept, finding = concepts[item.source], item.finding
        doubts = [finding.failure, *finding.doubts] if finding.failure else finding.doubts
        cards.append(
            ConceptCard(
                name=concept.name,
                kind=concept.kind,
                source=item.source,
                prevalence=share,
                auc=item.auc,
                judge=finding.judge,
                independent=finding.independent,
                evidence=finding.evidence,
                weak=bool(doubts),
                doubts=doubts,
            )
        )
    return ConceptLayer(
        weight=layer.weight,
        bias=layer.bias,
        mean=mean,
        std=std,
        floor=_FLOOR if task.settings.rectify else None,
        when_present=(positive / prevalence.clamp(min=1e-9)).clamp(min=1e-3),
        when_absent=((mean - positive) / (1 - prevalence).clamp(min=1e-9)).clamp(max=-1e-3),
        concepts=cards,
        dropped=dropped,
        annotators=sorted({shard.annotator for shard in labels}),
    )


def statistics(layer: Linear, features: Features, context: Context) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Of the logits on training images: mean, standard deviation, share above 0, and mean of the positive part."""
    rows, layer = features.rows("train"), Linear(*(part.to(context.device) for part in layer))
    sums = torch.zeros(4, len(layer.bias), dtype=torch.float64)
    for _, block in features.matrix.blocks(context.store, rows):
        logits = layer(block.to(context.device)).double()
        sums += torch.stack([logits.sum(0), logits.square().sum(0), (logits > 0).sum(0), logits.relu().sum(0)]).cpu()
    mean, square, prevalence, positive = sums / len(rows)
    return mean.float(), (square - mean**2).clamp(min=1e-12).sqrt().float(), prevalence.float(), positive.float()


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
    passed.sort(key=lambda item: (item.finding.standing != "person", item.source not in worded, -item.finding.strength))
    logits = _stack(passed)(sample)
    profiles = normalize(logits - logits.mean(0), dim=0).T.contiguous()
    alike = linear(profiles, profiles) > _SAME_SIGNAL
    kept: list[int] = []
    for index, item in enumerate(passed):
        twins = alike[index, kept].nonzero()[:, 0].tolist()
        if twins and item.finding.standing != "person":
            twin = passed[kept[twins[0]]].source
            drop(item.source, "duplicate", f"the model cannot tell it from {concepts[twin].name!r}", twin)
        else:
            kept.append(index)
    return sorted((passed[index] for index in kept), key=lambda item: item.source), dropped


def _stack(learnt: Sequence[Learnt]) -> Linear:
    return Linear(torch.stack([item.weight for item in learnt]), torch.stack([item.bias for item in learnt]))
