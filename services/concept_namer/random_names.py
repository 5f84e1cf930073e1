"""Names drawn with no regard to the units. Accuracy that they reach too is not due to the real names."""

import torch

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.artifacts.labels import has_both_answers
from mcbm.context import Context
from mcbm.tasks import DrawNames

_SAMPLE = 2048


def draw_names(task: DrawNames, context: Context) -> Concepts:
    """Among the run's own phrases, those that the local model finds on some images and not on others.

    Words from elsewhere would be an easier rival: the local model finds them absent everywhere.
    """
    store = context.store
    book, rows = store.load(task.phrasebook), store.load(task.features).rows("train", _SAMPLE)
    verdicts = book.assess(store.load(task.embeddings).take(store, rows)).verdicts
    usable = (book.nameable & has_both_answers(verdicts)).nonzero()[:, 0]
    drawn = usable[torch.randperm(len(usable), generator=torch.Generator().manual_seed(task.seed))[: task.count]]
    concepts = [Concept(name=book.texts[phrase], units=[]) for phrase in drawn.tolist()]
    return store.load(task.concepts).model_copy(update={"concepts": concepts})
