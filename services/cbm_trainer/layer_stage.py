"""Train the concept layer from the annotator's labels."""

import math

import torch

from mcbm.artifacts.labels import ABSENT, PRESENT, UNLABELLED
from mcbm.artifacts.model import ConceptCard, ConceptLayer
from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.services.cbm_trainer.concept_layer import Linear, fit_concepts, presence_thresholds
from mcbm.services.cbm_trainer.evidence import roc_auc
from mcbm.services.cbm_trainer.label_table import label_table
from mcbm.splits import SPLITS
from mcbm.tasks import TrainLayer

_GROUP = 256  # concepts trained together: their labelled images must fit in memory
_LEAST_LABELS = 3  # of each answer, on training images


def train_layer(task: TrainLayer, context: Context) -> ConceptLayer:
    store, device = context.store, context.device
    features, concepts = store.load(task.features), store.load(task.concepts).concepts
    shards = [store.load(ref) for ref in task.labels]
    parts, sources, aucs = [], [], []
    for first in range(0, len(concepts), _GROUP):
        context.progress.update(task.activity, first, len(concepts))
        table = label_table(shards, first, min(first + _GROUP, len(concepts)))
        train, test = (features.splits[table.rows] == SPLITS.index(split) for split in ("train", "test"))
        labels = table.values[train]
        learnable = ((labels == PRESENT).sum(0) >= _LEAST_LABELS) & ((labels == ABSENT).sum(0) >= _LEAST_LABELS)
        if not learnable.any():
            continue
        inputs, labels = features.matrix.take(store, table.rows[train]).to(device), labels[:, learnable].to(device)
        layer = fit_concepts(inputs, labels, task.settings.weight_decay)
        layer = Linear(layer.weight.cpu(), (layer.bias - presence_thresholds(layer(inputs), labels)).cpu())
        held_out = table.values.masked_fill(~table.targeted, UNLABELLED)[test][:, learnable]
        aucs += roc_auc(layer(features.matrix.take(store, table.rows[test])), held_out).tolist()
        parts.append(layer)
        sources += (first + learnable.nonzero()[:, 0]).tolist()
    if not parts:
        raise InputError(
            f"None of the {len(concepts)} concepts was found on some training images and missing from others. Add "
            "images, or describe them with --domain or --vocabulary."
        )
    layer = Linear(torch.cat([part.weight for part in parts]), torch.cat([part.bias for part in parts]))

    rows = features.rows("train")
    sums = torch.zeros(4, len(sources), dtype=torch.float64)
    for _, block in features.matrix.blocks(store, rows):
        logits = layer(block).double()
        sums += torch.stack([logits.sum(0), logits.square().sum(0), (logits > 0).sum(0), logits.relu().sum(0)])
    mean, square, prevalence, positive = sums / len(rows)
    cards = [
        ConceptCard(
            name=concepts[source].name,
            kind=concepts[source].kind,
            source=source,
            prevalence=share,
            auc=None if math.isnan(auc) else auc,
        )
        for source, share, auc in zip(sources, prevalence.tolist(), aucs, strict=True)
    ]
    return ConceptLayer(
        weight=layer.weight,
        bias=layer.bias,
        mean=mean.float(),
        std=(square - mean**2).clamp(min=1e-12).sqrt().float(),
        when_present=(positive / prevalence.clamp(min=1e-9)).clamp(min=1e-3).float(),
        when_absent=((mean - positive) / (1 - prevalence).clamp(min=1e-9)).clamp(max=-1e-3).float(),
        concepts=cards,
        annotators=sorted({shard.annotator for shard in shards}),
    )
