"""Fresh questions about the names as they stand, so that a name which has come apart from its labels fails."""

import torch

from mcbm.artifacts.run import Audit, labelled_locally
from mcbm.context import Context
from mcbm.services.annotator.questions import by_image
from mcbm.splits import SPLITS
from mcbm.tasks import PlanAudit

_IMAGES_PER_SPLIT = 3000


def plan_audit(task: PlanAudit, context: Context) -> Audit:
    """A random sample of images, for the concepts that the local model labelled and for any that was renamed.

    A merged concept is named after its members, which were asked about.
    """
    store = context.store
    named, local = store.load(task.concepts), labelled_locally(task.concepts, task.labels, store)
    if task.inspections is not None:
        local = set()  # It has answered about all the images that it can be asked about.
    due = {
        index: concept
        for index, concept in enumerate(named.concepts)
        if not concept.banned and (task.everything or concept.renamed or (index in local and not concept.merged))
    }
    if not due:
        return Audit(concepts=task.concepts, shards=[])
    if task.inspections is None:
        rows = torch.cat([store.load(task.features).rows(split, _IMAGES_PER_SPLIT) for split in SPLITS])
    else:
        rows = store.load(task.inspections).all_rows
    # Names that are not asked about need no embedding, which often spares loading the model.
    filler = due[min(due)]
    asked = [due.get(index, filler) for index in range(len(named.concepts))]
    return Audit(
        concepts=store.save(named.model_copy(update={"concepts": asked})),
        shards=[store.save(shard) for shard in by_image(torch.tensor(list(due)), rows)],
    )
