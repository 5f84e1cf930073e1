"""A dozen real calls to a server, through the run's own stages: python -m benchmarks.llm_provider MODEL URL

Three units of the drawn sample are named, and two of its shapes are labelled on four images each, one image a call.
For example, after `pip install "transformers[serving]" num2words`:

    transformers serve HuggingFaceTB/SmolVLM-500M-Instruct --port 8000
    python -m benchmarks.llm_provider HuggingFaceTB/SmolVLM-500M-Instruct http://127.0.0.1:8000/v1 --no-schema
"""

import argparse
import json
import sys
from pathlib import Path

import torch

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.artifacts.labels import Questions
from mcbm.context import Context
from mcbm.llm.artifacts import NamingPlan, UnitExamples
from mcbm.llm.endpoint import Endpoint
from mcbm.llm.tasks import LabelWithLlm
from mcbm.progress import Silent
from mcbm.services.activation_extractor.preparation import LocalPhotos, prepare
from mcbm.services.cli.drawn_sample import CLASSES, PARTS, write_sample
from mcbm.services.orchestrator.llm import plan as llm_plan
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.pipeline import find_units
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.files import fit_settings
from mcbm.store import FolderBlobs, Store


def try_provider(model: str, url: str, strict: bool, work: Path) -> dict[str, object]:
    grid = {"size": 1, "concepts": 1, "pixels": 512, "repeats": 0}
    llm = {"model": model, "url": url, "strict": strict, "grid": grid, "attempts": 1, "concurrency": 1, "timeout": 600}
    settings = fit_settings(None, {"sae": {"units_per_feature": 12 / 512, "min_steps": 200}, "llm": llm})
    write_sample(work / "images", train=8, test=2)
    store, prepared = Store(FolderBlobs(work / "store")), prepare(work / "images", settings, Silent())
    runner = Embedded(
        Context(store, photos=LocalPhotos(prepared.catalog.photos), llm=Endpoint.for_user(settings.llm.url))
    )
    budget = Budget(settings.llm, runner, "0" * 32)
    trial = store.load(budget.run(llm_plan.trial_task(settings.llm)))
    asking = llm_plan.llm_of(settings.llm, trial)
    features, dictionary = find_units(prepared.save(store), settings, runner)

    whole_plan = store.load(runner.run(llm_plan.naming_plan_task(features, dictionary, settings, store)))
    examples = store.load(whole_plan.shards[0])
    plan = NamingPlan(shards=[store.save(UnitExamples(**{name: values[:3] for name, values in examples}))])
    naming = llm_plan.naming_tasks(features, dictionary, plan, asking, settings, runner.precision(settings))
    named = store.load(budget.run(naming[0]))

    images, shapes = store.load(features), PARTS[:2]
    truth = torch.tensor([[shape in CLASSES[images.classes[label]] for label in images.labels] for shape in shapes])
    rows = torch.cat([side.nonzero()[:2, 0] for shown in truth for side in (shown, ~shown)])
    owners = torch.arange(len(shapes)).repeat_interleave(4)
    concepts = Concepts(concepts=[Concept(name=name, units=[]) for name in shapes], dictionary=dictionary, namer="")
    labelling = LabelWithLlm(
        llm=asking,
        features=features,
        concepts=store.save(concepts),
        questions=store.save(Questions(concepts=owners, rows=rows, targeted=rows >= 0, random=rows < 0)),
        references=None,
        domain=None,
        grid=settings.llm.grid,
        seed=0,
    )
    answers = store.load(budget.run(labelling))
    return {
        "saw_the_trial_picture": trial.saw,
        "names": [item.name for item in named.names],
        "naming": named.outcomes,
        "labels": store.load(answers.labels).values.tolist(),
        "truth": truth[owners, rows].int().tolist(),
        "labelling": answers.outcomes,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("url")
    parser.add_argument("--no-schema", action="store_true", help="for a server that rejects response_format")
    parser.add_argument("--work", type=Path, default=Path("runs/bench/provider"), help="keeps the replies")
    given = parser.parse_args()
    sys.stdout.write(json.dumps(try_provider(given.model, given.url, not given.no_schema, given.work)) + "\n")
