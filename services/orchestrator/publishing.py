"""From a finished run in the store to the files of a run folder."""

from typing import Any

from mcbm.artifacts.run import Run
from mcbm.run_folder import RunFolder
from mcbm.store import Ref, Store


def publish(ref: Ref[Run], store: Store, folder: RunFolder) -> dict[str, Any]:
    """Write a finished run's model and metrics into its folder. Returns the metrics."""
    run = store.load(ref)
    outcome, concepts = store.load(run.outcome), store.load(run.concepts)
    model = store.load(outcome.model)
    metrics = outcome.metrics | {
        "baselines": {name: store.load(figures).values for name, figures in run.baselines.items()},
        "backbone": model.backbone.name,
        "sae": store.load(concepts.dictionary).health.model_dump(),
        "names": {
            "namer": concepts.namer,
            "annotators": model.annotators,
            "domains": store.load(concepts.phrasebook).domains if concepts.phrasebook else [],
        },
        "settings": run.settings,
    }
    folder.publish(model, store.load(outcome.gallery), metrics)
    return metrics
