"""Names drawn with no regard to the units. Accuracy that they reach too is not due to the real names."""

import torch

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.artifacts.labels import has_both_answers
from mcbm.artifacts.places import assessments, inspections_in
from mcbm.context import Context
from mcbm.tasks import DrawNames

_SAMPLE = 2048


def draw_names(task: DrawNames, context: Context) -> Concepts:
    """Among the run's own phrases, those that the local model finds on some images and not on others.

    Words from elsewhere would be an easier rival: the local model finds them absent everywhere.
    """
    store = context.store
    book, rows = store.load(task.phrasebook), store.load(task.features).rows("train", _SAMPLE)
    if inspections := inspections_in(task.embeddings):
        rows = rows[torch.isin(rows, store.load(inspections).all_rows)]
    found = assessments(task.embeddings, book, rows, store, context.device)
    verdicts = torch.cat([assessment.verdicts.cpu() for _, assessment in found])
    usable = (book.nameable & has_both_answers(verdicts)).nonzero()[:, 0]
    drawn = usable[torch.randperm(len(usable), generator=torch.Generator().manual_seed(task.seed))[: task.count]]
    places = [None] * len(drawn) if book.place is None else book.place[drawn].tolist()
    concepts = [Concept(name=book.texts[p], units=[], place=at) for p, at in zip(drawn.tolist(), places, strict=True)]
    return store.load(task.concepts).model_copy(update={"concepts": concepts, "phrases_only": book.place is not None})
