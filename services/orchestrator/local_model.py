"""The local image-text model's view of a run, and the rules for a second model that judges the names."""

from typing import NamedTuple

from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.artifacts.places import Inspections, Views, inspections_in
from mcbm.artifacts.run import Labelled, labelled_locally
from mcbm.errors import InputError
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref, Store
from mcbm.tasks import ImageTextModel


class Local(NamedTuple):
    model: ImageTextModel
    embeddings: Views
    phrasebook: Ref[Phrasebook]

    @property
    def inspections(self) -> Ref[Inspections] | None:
        return inspections_in(self.embeddings)


def fetch_models(settings: RunSettings, runner: Runner) -> None:
    """Have the workers download each helper model that the run will need."""
    if settings.recipe == "default" or not (settings.llm.names and settings.llm.labels):
        runner.image_text_model(settings)
    if settings.recipe == "default":
        runner.part_model(settings)
    if settings.judge:
        runner.image_text_model(with_judge(settings))


def with_judge(settings: RunSettings) -> RunSettings:
    """The settings with the second model in the first one's place."""
    return settings.model_copy(update={"image_text_model": settings.judge})


def as_judge(second: Local, labelled: Labelled, store: Store) -> Local:
    """The second model, if it can confirm what the first has labelled."""
    # Names cannot tell, since a folder may hold a copy of a hub model.
    ours, theirs = (views and store.field(views, "shards") for views in (labelled.embeddings, second.embeddings))
    if ours == theirs and labelled_locally(labelled.concepts, labelled.labels, store):
        raise InputError(
            f"The judge, {second.model.name}, is the same model as the one that labelled the concepts, so it cannot "
            "confirm them. Set judge to another SigLIP model, or leave it out."
        )
    # Each model picks its own domain. One that takes a specialist's images for everyday ones is no better at them.
    first = store.load(labelled.concepts).phrasebook
    if first and store.load(first).specialist:
        book = store.load(second.phrasebook).model_copy(update={"specialist": True})
        return second._replace(phrasebook=store.save(book))
    return second
