"""Between rounds of labelling: which concepts have converged, and where the layer is unsure of the others."""

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from mcbm.artifacts.label_table import label_table
from mcbm.artifacts.labels import Questions, has_both_answers
from mcbm.context import Context
from mcbm.llm.artifacts import Round
from mcbm.llm.tasks import PlanRound
from mcbm.numerics.top_k import TopK
from mcbm.services.cbm_trainer.layer.fitting import fit_concepts
from mcbm.splits import SPLITS

_SAMPLE = 2048  # training images on which a round's effect is measured
_POOL = 50_000  # training images among which the unsure ones are looked for
_CALM_ROUNDS = 2


def plan_round(task: PlanRound, context: Context) -> Round:
    store, settings, device = context.store, task.settings, context.device
    features, shards = store.load(task.features), [store.load(ref) for ref in task.labels]
    owners, asked = (torch.cat([getattr(shard, name) for shard in shards]).long() for name in ("concepts", "rows"))
    first, stop = int(owners.min()), int(owners.max()) + 1
    table = label_table(shards, first, stop)
    train = features.splits[table.rows] == SPLITS.index("train")
    labels = table.values[train]
    layer = fit_concepts(features.matrix.take(store, table.rows[train]).to(device), labels.to(device), task.layer)

    rows = features.rows("train", _POOL)
    logits = torch.cat([layer(block.to(device)).cpu() for _, block in features.matrix.blocks(store, rows)])
    seen = torch.isin(rows[:, None] * stop + torch.arange(first, stop), asked * stop + owners)
    scores, unsure = logits[:_SAMPLE], TopK(stop - first, settings.step)
    unsure.add(-logits.abs().masked_fill(seen, torch.inf), rows)

    calm = torch.zeros(stop - first, dtype=torch.long)
    if task.previous is not None:
        previous = store.load(task.previous)
        calm = (previous.calm + 1) * (movement(previous.scores, scores) < settings.tolerance)
    learnable = has_both_answers(labels)  # otherwise, more rounds have nothing to start from
    room = (settings.labels - torch.bincount(owners - first)) * (learnable & (calm < _CALM_ROUNDS))
    chosen = [unsure.of(column)[: max(0, left)] for column, left in enumerate(room.tolist())]
    concepts = torch.arange(first, stop).repeat_interleave(torch.tensor([len(part) for part in chosen]))
    if not len(concepts):
        return Round(questions=None, scores=scores, calm=calm)
    neither = torch.zeros(len(concepts), dtype=torch.bool)  # hard cases: fit to train on, but not to judge by
    questions = Questions(concepts=concepts.int(), rows=torch.cat(chosen).int(), targeted=neither, random=neither)
    return Round(questions=store.save(questions), scores=scores, calm=calm)


def movement(before: Tensor, after: Tensor) -> Tensor:
    """Per concept, 1 less the correlation between two sets of logits, (images, concepts)."""
    return 1 - cosine_similarity(before - before.mean(0), after - after.mean(0), dim=0)
