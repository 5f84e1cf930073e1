"""Learn and examine one group of concepts, small enough for its labelled images to fit in memory.

In a large data set most of a concept's images are its own, so the group is solved in *blocks*: runs of concepts that
share enough images for a dense table to waste little.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.label_table import LabelIndex
from mcbm.artifacts.labels import UNLABELLED, Labels, Standing, has_both_answers
from mcbm.context import Context
from mcbm.services.cbm_trainer.layer.checks import Finding, Opinion, examine, known
from mcbm.services.cbm_trainer.layer.cross_validation import Validated, choose_decays, try_decays
from mcbm.services.cbm_trainer.layer.evidence import roc_auc
from mcbm.services.cbm_trainer.layer.fitting import SAMPLE, Axes, Linear
from mcbm.settings.run import LayerSettings
from mcbm.splits import SPLITS
from mcbm.tasks import TrainLayer

_GROUP = 256
_LEAST_DENSITY = 0.5  # the share of a block's table that was asked about
_SMALLEST_BLOCK = 4  # below this, reading the features costs more than the waste
_MOST_CELLS = 2**19  # of a block's table; the solver holds a dozen models for each


class Learnt(NamedTuple):
    source: int  # index into `Concepts.concepts`
    weight: Tensor  # (width,)
    bias: Tensor
    auc: float | None  # on test images drawn as in the paper
    finding: Finding  # of the judge with most authority
    place: int | None = None


class _Labeller(NamedTuple):
    name: str
    standing: Standing
    answers: LabelIndex


class _Block(NamedTuple):
    concepts: range
    learnable: Tensor  # (concepts,)
    train: Tensor  # the rows that it learnt from


def learn_concepts(
    count: int,
    features: Features,
    labels: Sequence[Labels],
    audits: Sequence[Labels],
    settings: LayerSettings,
    context: Context,
    rule: Callable[[Finding], Finding] = lambda finding: finding,
) -> list[Learnt]:
    """Concepts 0 up to `count`, a group at a time. `rule` revises each judge's finding before one of them decides."""
    axes = Axes(features.matrix.take(context.store, features.rows("train", SAMPLE)).to(context.device))
    groups = (range(first, min(first + _GROUP, count)) for first in range(0, count, _GROUP))
    return [
        item
        for group in groups
        for item in ConceptGroup(group, features, labels, audits, rule).learn(axes, settings, context, count)
    ]


class ConceptGroup:
    def __init__(
        self,
        concepts: range,
        features: Features,
        labels: Sequence[Labels],
        audits: Sequence[Labels],
        rule: Callable[[Finding], Finding],
    ) -> None:
        self._concepts, self._features, self._rule = concepts, features, rule
        self._teachers, self._auditors = _labellers(labels, concepts), _labellers(audits, concepts)
        self._answers = self._teachers[0].answers if len(self._teachers) == 1 else LabelIndex(labels, concepts)
        self._train, self._test = (features.splits == SPLITS.index(split) for split in ("train", "test"))

    def learn(self, axes: Axes, settings: LayerSettings, context: Context, total: int) -> list[Learnt]:
        """Concepts with too few training labels are left out. Progress counts towards `total` concepts."""
        rows, device = self._asked(self._concepts), context.device
        turned = torch.empty(len(rows), len(axes.variances), device=device)
        for positions, values in self._features.matrix.blocks(context.store, rows):
            turned[positions] = axes.turn(values.to(device))
        blocks, trials = [], []
        for concepts in self._blocks(self._concepts):
            context.progress.update(TrainLayer.activity, concepts.start, total)
            table = self._answers.table(concepts)
            train = self._train[table.rows]
            learnable = has_both_answers(table.values[train])
            if learnable.any():
                blocks.append(_Block(concepts, learnable, table.rows[train]))
                labels, degrees = (part[train][:, learnable].to(device) for part in (table.values, table.degrees))
                inputs = turned.index_select(0, torch.searchsorted(rows, table.rows[train]).to(device))
                trials.append(try_decays(inputs, axes, labels, degrees, settings))
        if not blocks:
            return []

        fits = choose_decays(trials)
        layer = Linear(*map(torch.cat, zip(*(fit.layer for fit in fits), strict=True)))
        logits = layer(turned).cpu().split([len(fit.layer.bias) for fit in fits], dim=1)
        return [
            learnt
            for block, fit, own in zip(blocks, fits, logits, strict=True)
            for learnt in self._examine(block, fit._replace(layer=axes.back(fit.layer)), own, rows)
        ]

    def _asked(self, concepts: range) -> Tensor:
        """The rows that any labeller was asked about, rising."""
        rows = torch.cat([labeller.answers.rows(concepts) for labeller in self._teachers + self._auditors])
        return torch.zeros_like(self._train).index_fill_(0, rows, True).nonzero()[:, 0]

    def _blocks(self, concepts: range) -> Iterator[range]:
        rows = self._answers.rows(concepts)
        rows = rows[self._train[rows]]
        cells = len(concepts) * int(torch.zeros_like(self._train).index_fill_(0, rows, True).sum())
        if len(concepts) <= _SMALLEST_BLOCK or cells <= min(len(rows) / _LEAST_DENSITY, _MOST_CELLS):
            yield concepts
        else:
            yield from self._blocks(concepts[: len(concepts) // 2])
            yield from self._blocks(concepts[len(concepts) // 2 :])

    def _examine(self, block: _Block, fit: Validated, logits: Tensor, group_rows: Tensor) -> list[Learnt]:
        """`logits` is (group's rows, block's learnable concepts)."""
        rows = self._asked(block.concepts)
        logits, test = logits[torch.searchsorted(group_rows, rows)], self._test[rows]
        table = self._answers.table(block.concepts, rows)
        targets = table.values.masked_fill(~table.targeted, UNLABELLED)[:, block.learnable]
        aucs = roc_auc(logits[test], targets[test]).tolist()
        # Out-of-fold logits have no presence threshold taken off, so they are put level with the others.
        train, unseen = torch.searchsorted(rows, block.train), fit.unseen.cpu()
        logits[train] = unseen - unseen.mean(0) + logits[train].mean(0)

        taught = {labeller.name: _opinion(labeller, block, rows) for labeller in self._teachers}
        opinions = list(taught.values())
        for labeller in self._auditors:
            opinion = _opinion(labeller, block, rows)
            stranger = ~taught[labeller.name].asked.any(0) if labeller.name in taught else True
            opinions.append(opinion._replace(independent=opinion.independent | stranger))
        classes = self._features.labels[rows]
        findings = zip(*(examine(logits, opinion, classes, test) for opinion in opinions), strict=True)
        sources = (block.concepts.start + block.learnable.nonzero()[:, 0]).tolist()
        return [
            Learnt(source, weight, bias, known(auc), _decisive([self._rule(view) for view in views if view]))
            for source, weight, bias, auc, views in zip(
                sources, fit.layer.weight.cpu(), fit.layer.bias.cpu(), aucs, findings, strict=True
            )
        ]


def _labellers(shards: Sequence[Labels], concepts: range) -> list[_Labeller]:
    by_name: dict[str, list[Labels]] = {}
    for shard in shards:
        by_name.setdefault(shard.annotator, []).append(shard)
    return [_Labeller(name, own[0].standing, LabelIndex(own, concepts)) for name, own in by_name.items()]


def _opinion(labeller: _Labeller, block: _Block, rows: Tensor) -> Opinion:
    table, columns, person = (
        labeller.answers.table(block.concepts, rows),
        block.learnable,
        labeller.standing == "person",
    )
    # Labelling rounds pick the images that the layer finds hardest, on which even a sound concept looks like chance.
    fair = (table.asked if person else table.targeted | table.random)[:, columns]
    values = table.values[:, columns].masked_fill(~fair, UNLABELLED)
    independent = torch.full((int(columns.sum()),), person)
    return Opinion(labeller.name, labeller.standing, independent, values, fair, table.random[:, columns])


def _decisive(findings: Sequence[Finding]) -> Finding:
    """A person outranks models. Among models, any failure counts, then a second opinion, then the latest word."""
    return max(
        reversed(findings),
        key=lambda finding: (finding.standing == "person", finding.failure is not None, finding.independent),
    )
