"""Ask a local image-text model about concepts by their names alone, on a random sample of images."""

from collections.abc import Sequence

import torch

from mcbm.artifacts.concepts import Concepts
from mcbm.artifacts.labels import Labels
from mcbm.artifacts.run import Labelled
from mcbm.errors import InputError
from mcbm.services.annotator.questions import by_image
from mcbm.services.orchestrator.local_model import Local, embed
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.splits import SPLITS
from mcbm.store import Ref
from mcbm.tasks import FindSiblings, LabelLocally

_IMAGES_PER_SPLIT = 3000


def audit(labelled: Labelled, settings: RunSettings, runner: Runner) -> list[Ref[Labels]]:
    """Fresh answers about the names as they stand, so that a name which has come apart from its labels fails.

    The local model is asked again about concepts that it labelled, and about any that was renamed. A second model,
    if the user named one, is asked about all. A merged concept is named after its members, which were asked about.
    """
    store = runner.store
    concepts = store.load(labelled.concepts).concepts
    live = [index for index, concept in enumerate(concepts) if not concept.banned]
    local = labelled_locally(labelled, runner)
    own = [index for index in live if concepts[index].renamed or (index in local and not concepts[index].merged)]
    audits = ask(local_judge(labelled, settings, runner), labelled, labelled.concepts, own, runner) if own else []
    if settings.judge:
        audits += ask(_second_judge(labelled, bool(local), settings, runner), labelled, labelled.concepts, live, runner)
    return audits


def as_judge(settings: RunSettings) -> RunSettings:
    """The settings with the second model in the first one's place."""
    return settings.model_copy(update={"image_text_model": settings.judge})


def _second_judge(labelled: Labelled, first_labelled: bool, settings: RunSettings, runner: Runner) -> Local:
    store, second = runner.store, local_judge(labelled, as_judge(settings), runner)
    # Names cannot tell, since a folder may hold a copy of a hub model.
    if first_labelled and second.embeddings == labelled.embeddings:
        raise InputError(
            f"The judge, {settings.judge}, is the same model as the one that labelled the concepts, so it cannot "
            "confirm them. Set judge to another SigLIP model, or leave it out."
        )
    # Each model picks its own domain. One that takes a specialist's images for everyday ones is no better at them.
    first = store.load(labelled.concepts).phrasebook
    if first and store.load(first).specialist:
        return second._replace(
            phrasebook=store.save(store.load(second.phrasebook).model_copy(update={"specialist": True}))
        )
    return second


def labelled_locally(labelled: Labelled, runner: Runner) -> set[int]:
    """The concepts whose labels came from the local model."""
    store = runner.store
    book = store.load(labelled.concepts).phrasebook
    if book is None:
        return set()
    local = store.field(book, "model")
    shards = (store.load(ref) for ref in labelled.labels if store.field(ref, "annotator") == local)
    return {index for shard in shards for index in shard.concepts.unique_consecutive().tolist()}


def local_judge(labelled: Labelled, settings: RunSettings, runner: Runner) -> Local:
    return embed(labelled.features, runner.store.load(labelled.dataset).vocabulary, settings, runner)


def ask(
    judge: Local, labelled: Labelled, concepts: Ref[Concepts], which: Sequence[int], runner: Runner
) -> list[Ref[Labels]]:
    if not which:
        return []
    features = runner.store.load(labelled.features)
    rows = torch.cat([features.rows(split, _IMAGES_PER_SPLIT) for split in SPLITS])
    # Names that are not asked about need no embedding, which often spares loading the model.
    named, wanted = runner.store.load(concepts), set(which)
    asked = [item if index in wanted else named.concepts[which[0]] for index, item in enumerate(named.concepts)]
    concepts = runner.store.save(named.model_copy(update={"concepts": asked}))
    by_name = runner.run(FindSiblings(concepts=concepts, phrasebook=judge.phrasebook, model=judge.model))
    shards = [runner.store.save(shard) for shard in by_image(torch.tensor(which), rows)]
    return runner.map(
        [LabelLocally(questions=shard, concepts=by_name, embeddings=judge.embeddings) for shard in shards]
    )
