"""The last stages of a run: from labels to a checked model and its baselines."""

import torch

from mcbm.artifacts.concepts import Concept
from mcbm.artifacts.labels import has_both_answers
from mcbm.artifacts.model import ConceptLayer, Figures
from mcbm.artifacts.run import Labelled, Run
from mcbm.services.orchestrator.auditing import ask, audit, labelled_locally, local_judge
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref
from mcbm.tasks import MeasureBaseline, TrainHead, TrainLayer


def build_model(
    labelled: Labelled, settings: RunSettings, runner: Runner, baselines: dict[str, Ref[Figures]] | None = None
) -> Ref[Run]:
    """`baselines` are those of an earlier version of the run, which an edit keeps."""
    layer = runner.run(
        TrainLayer(
            features=labelled.features,
            concepts=labelled.concepts,
            labels=labelled.labels,
            audits=audit(labelled, settings, runner),
            settings=settings.layer,
        )
    )
    outcome = runner.run(
        TrainHead(
            features=labelled.features,
            layer=layer,
            ncc=settings.ncc,
            precision=runner.precision(settings),
            settings=settings.head,
            seed=settings.seed,
        )
    )
    if baselines is None:
        baselines = _baselines(labelled, layer, settings, runner) if settings.baselines else {}
    fields = {name: getattr(labelled, name) for name in Labelled.model_fields}
    return runner.store.save(Run(**fields, layer=layer, outcome=outcome, baselines=baselines))


def _baselines(
    labelled: Labelled, layer: Ref[ConceptLayer], settings: RunSettings, runner: Runner
) -> dict[str, Ref[Figures]]:
    """What the same head reaches where the names mean nothing. Accuracy that survives is not due to the names."""
    layers = {"random_layer": layer}
    if settings.random_names or labelled_locally(labelled, runner):
        layers["random_names"] = _random_names(labelled, len(runner.store.load(layer).concepts), settings, runner)
    tasks = [
        MeasureBaseline(
            features=labelled.features,
            layer=source,
            randomise=name == "random_layer",
            ncc=settings.ncc,
            settings=settings.head,
            seed=settings.seed,
        )
        for name, source in layers.items()
    ]
    return dict(zip(layers, runner.map(tasks), strict=True))


def _random_names(labelled: Labelled, count: int, settings: RunSettings, runner: Runner) -> Ref[ConceptLayer]:
    """A layer of phrases drawn from the run's own vocabulary with no regard to the units, and kept unchecked.

    Words from elsewhere would be an easier rival: the local model finds them absent everywhere. The draw is among the
    phrases that it finds on some images and not on others.
    """
    store, judge = runner.store, local_judge(labelled, settings, runner)
    book, features = store.load(judge.phrasebook), store.load(labelled.features)
    verdicts = book.assess(store.load(judge.embeddings).take(store, features.rows("train", 2048))).verdicts
    usable = (book.nameable & has_both_answers(verdicts)).nonzero()[:, 0]
    drawn = usable[torch.randperm(len(usable), generator=torch.Generator().manual_seed(settings.seed))[:count]]
    concepts = [Concept(name=book.texts[phrase], units=[]) for phrase in drawn.tolist()]
    named = store.save(store.load(labelled.concepts).model_copy(update={"concepts": concepts}))
    return runner.run(
        TrainLayer(
            features=labelled.features,
            concepts=named,
            labels=ask(judge, labelled, named, range(len(concepts)), runner),
            audits=[],
            settings=settings.layer.model_copy(update={"drop_failed": False}),
        )
    )
