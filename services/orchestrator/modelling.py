"""The last stages of a run: from labels to a model."""

from mcbm.artifacts.run import Labelled, Run
from mcbm.services.orchestrator.runner import Runner
from mcbm.settings import RunSettings
from mcbm.store import Ref
from mcbm.tasks import TrainHead, TrainLayer


def build_model(labelled: Labelled, settings: RunSettings, runner: Runner) -> Ref[Run]:
    features = labelled.features
    layer = runner.run(
        TrainLayer(features=features, concepts=labelled.concepts, labels=labelled.labels, settings=settings.layer)
    )
    outcome = runner.run(
        TrainHead(
            features=features,
            layer=layer,
            ncc=settings.ncc,
            precision=runner.precision(settings),
            settings=settings.head,
            seed=settings.seed,
        )
    )
    return runner.store.save(Run(**dict(labelled), layer=layer, outcome=outcome))
