"""Small fits that between them do every kind of task. A stage that the pipeline gains is picked up by itself."""

import os
from unittest.mock import patch

import mcbm
from mcbm.models import hub
from mcbm.progress import Silent
from mcbm.services.cli.drawn_sample import write_sample
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.store import FolderBlobs, Store
from tests import tiny_models
from tests.llm_server import Album, LlmServer

QUICK = {
    "precision": "float32",
    "domain": "birds",
    "ncc": 2,
    "sae": {"units_per_feature": 0.5, "active_units": 3, "min_steps": 100},
    "head": {"curve": [2], "iterations": 100},
}
GRID = {"pixels": 256, "size": 4}
RUNS = {
    "default": {},
    "paper": {"recipe": "paper", "baselines": False},
    "llm": {"llm": {"grid": GRID, "rounds": {"labels": 50, "step": 12, "test": 8}}, "baselines": False},
    "llm paper": {
        "recipe": "paper",
        "llm": {"grid": GRID, "embedding_model": "e"},
        "annotator": {"labels": 40},
        "baselines": False,
    },
}


def do_runs(work):
    """Returns each run's tasks, their store, and a fixed word for each text that differs from machine to machine."""
    write_sample(work / "data", train=8, test=2)
    models = (helpers := tiny_models.helpers(work)) | {"text": tiny_models.text_model(work / "text")}
    tasks, real = {}, Embedded.map

    def noted(runner, batch):
        tasks[name] += batch
        return real(runner, batch)

    with (
        LlmServer(Album.of_sample(work / "data", crop=1)) as server,
        patch.object(Embedded, "map", noted),
        patch.dict(os.environ, MCBM_CACHE=str(work / "cache")),
    ):
        for name, own in RUNS.items():
            tasks[name], settings = [], QUICK | helpers | own
            if "llm" in own:
                settings["llm"] = own["llm"] | {"model": "m", "url": server.url, "text_model": models["text"]}
            settings |= tiny_models.classifier()
            mcbm.fit(work / "data", out=work / name, store=work / "store", progress=Silent(), **settings)
    words = {server.url: "URL", str(work): "WORK", work.name: "WORK"}
    return tasks, Store(FolderBlobs(work / "store")), words | {hub.revision(path): key for key, path in models.items()}
