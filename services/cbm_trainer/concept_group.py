"""Learn and examine one group of concepts, small enough for its labelled images to fit in memory."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import UNLABELLED, Labels, has_both_answers
from mcbm.context import Context
from mcbm.services.cbm_trainer.checks import Finding, Opinion, examine, known
from mcbm.services.cbm_trainer.cross_validation import fit_validated
from mcbm.services.cbm_trainer.evidence import roc_auc
from mcbm.services.cbm_trainer.label_table import label_table
from mcbm.settings import LayerSettings
from mcbm.splits import SPLITS

_STRONGER = (1, 6, 36)  # multiples of the weight decay


class Learnt(NamedTuple):
    source: int  # index into `Concepts.concepts`
    weight: Tensor  # (width,)
    bias: Tensor
    auc: float | None  # on test images drawn as in the paper
    finding: Finding  # of the judge with most authority


def learn_group(
    group: range,
    features: Features,
    labels: Sequence[Labels],
    audits: Sequence[Labels],
    settings: LayerSettings,
    context: Context,
) -> list[Learnt]:
    """Concepts with too few training labels are left out."""
    rows = label_table([*labels, *audits], group.start, group.stop).rows
    table = label_table(labels, group.start, group.stop, rows)
    train, test = (features.splits[rows] == SPLITS.index(split) for split in ("train", "test"))
    learnable = has_both_answers(table.values[train])
    if not learnable.any():
        return []
    inputs, targets = features.matrix.take(context.store, rows).to(context.device), table.values[:, learnable]
    decays = [settings.weight_decay * factor for factor in (_STRONGER if settings.tune else _STRONGER[:1])]
    degrees = table.degrees[train][:, learnable].to(context.device) if settings.graded else None
    layer, unseen = fit_validated(inputs[train], targets[train].to(context.device), decays, degrees)
    logits = layer(inputs).cpu()
    aucs = roc_auc(logits[test], targets.masked_fill(~table.targeted[:, learnable], UNLABELLED)[test]).tolist()
    # Out-of-fold logits have no presence threshold taken off, so they are put level with the others.
    logits[train] = unseen.cpu() - unseen.mean(0).cpu() + logits[train].mean(0)

    taught = {
        name: _opinion(name, labels, group, rows, learnable) for name in dict.fromkeys(s.annotator for s in labels)
    }
    opinions = list(taught.values())
    for name in dict.fromkeys(shard.annotator for shard in audits):
        opinion = _opinion(name, audits, group, rows, learnable)
        stranger = ~taught[name].asked.any(0) if name in taught else torch.ones_like(opinion.independent)
        opinions.append(opinion._replace(independent=opinion.independent | stranger))
    findings = zip(*(examine(logits, opinion, features.labels[rows], test) for opinion in opinions), strict=True)
    sources = (group.start + learnable.nonzero()[:, 0]).tolist()
    return [
        Learnt(source, weight, bias, known(auc), _decisive(views))
        for source, weight, bias, auc, views in zip(
            sources, layer.weight.cpu(), layer.bias.cpu(), aucs, findings, strict=True
        )
    ]


def _opinion(judge: str, shards: Sequence[Labels], group: range, rows: Tensor, columns: Tensor) -> Opinion:
    own = [shard for shard in shards if shard.annotator == judge]
    table, standing = label_table(own, group.start, group.stop, rows), own[0].standing
    independent = torch.full((int(columns.sum()),), standing == "person")
    # Labelling rounds pick the images that the layer finds hardest, on which even a sound concept looks like chance.
    fair = (table.asked if standing == "person" else table.targeted | table.random)[:, columns]
    values = table.values[:, columns].masked_fill(~fair, UNLABELLED)
    return Opinion(judge, standing, independent, values, fair, table.random[:, columns])


def _decisive(findings: Sequence[Finding | None]) -> Finding:
    """A person outranks models. Among models, any failure counts, then a second opinion, then the latest word."""
    return max(
        reversed([finding for finding in findings if finding]),
        key=lambda finding: (finding.standing == "person", finding.failure is not None, finding.independent),
    )
