"""`mcbm fit --dry-run`: the calls, tokens and cost of a run, with nothing sent.

It follows the pipeline itself, up to the first task that is neither quick nor already paid for, and estimates the rest
from what the pipeline has made by then.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from mcbm.artifacts.concepts import Concept, Concepts
from mcbm.artifacts.data import Dataset
from mcbm.llm.artifacts import Trial
from mcbm.llm.tasks import MergeNames, P, PaidTask, PlanNaming, TryLlm
from mcbm.llm.usage import Tokens
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.llm.estimate import (
    Estimate,
    assumed_labelling,
    labelling_estimate,
    naming_estimate,
    trial_estimate,
)
from mcbm.services.orchestrator.llm.plan import most_named
from mcbm.services.orchestrator.pipeline import name_and_label
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.services.orchestrator.steps import Steps
from mcbm.services.sae_trainer.places import UNITS_IN_ALL
from mcbm.settings.run import RunSettings
from mcbm.store import Ref
from mcbm.store.artifact import A
from mcbm.tasks import (
    Assemble,
    AssemblePlaces,
    Extract,
    GroundPhrases,
    ImageTextModel,
    Inspect,
    NameByPlace,
    Pool,
    Task,
    TrainLocator,
    TrainSae,
)

_QUICK = 5000  # images, up to which finding the units takes minutes, and the real run reuses them
_IMAGE_TASKS = (Extract, GroundPhrases, Inspect, TrainLocator, Pool)  # quick only on a small set
_QUICK_TASKS = (*_IMAGE_TASKS, Assemble, AssemblePlaces, TrainSae, NameByPlace, PlanNaming, MergeNames)


class Forecast(NamedTuple):
    estimates: list[Estimate]
    assumptions: list[str]
    spent: float  # US dollars, by earlier starts of this run
    per_concept: Tokens | None  # of labelling, while it is unknown how many names will merge


class _Stop(Exception):
    """The dry run goes no further."""


class _QuickRunner:
    """Does only quick tasks, and keeps the last result of each kind."""

    def __init__(self, runner: Runner, small: bool) -> None:
        self._runner, self._small, self.store, self.progress = runner, small, runner.store, runner.progress
        self.precision, self.part_model, self.text_revision = runner.precision, runner.part_model, runner.text_revision
        self.made: dict[type[Task[Any]], Ref[Any]] = {}

    def image_text_model(self, settings: RunSettings) -> ImageTextModel:
        if settings.recipe == "paper":  # which would download it only to stop at embedding every image
            raise _Stop
        return self._runner.image_text_model(settings)

    def run(self, task: Task[A]) -> Ref[A]:
        return self.map([task])[0]

    def map(self, tasks: Sequence[Task[A]]) -> list[Ref[A]]:
        kind = type(tasks[0])
        too_large = kind in _IMAGE_TASKS and not (self._small or all(self.store.find(task.key) for task in tasks))
        if too_large or kind not in _QUICK_TASKS:
            raise _Stop
        refs = self._runner.map(tasks)
        self.made[kind] = refs[-1]
        return refs


class _StoredOnly(Budget):
    """Finds what has been paid for, and buys nothing."""

    trial: Trial | None = None

    def try_llm(self, task: TryLlm) -> Trial:
        with suppress(_Stop):
            self.trial = super().try_llm(task)
        return self.trial or Trial(reasons=True, saw=True)

    def _dispatch(self, tasks: list[PaidTask[P]], needs: list[Tokens]) -> None:
        raise _Stop


def forecast(source: Ref[Dataset], settings: RunSettings, runner: Runner, account: str) -> Forecast:
    store, llm = runner.store, settings.llm
    dataset = store.load(source)
    quick, budget = _QuickRunner(runner, len(dataset.photos) <= _QUICK), _StoredOnly(llm, runner, account)
    with suppress(_Stop):
        name_and_label(source, settings, quick, budget)

    trial, made, labelling = budget.trial, quick.made, None
    named = made.get(MergeNames) or made.get(NameByPlace)
    assumptions = ["Every question is answered the first time, with no reasoning tokens and no discount for caching."]
    if trial is None or trial.image_tokens is None:
        assumptions.append(f"Images are billed by {llm.image_billing} (llm.image_billing). Models differ widely.")
    if TrainSae in made:
        units = list(range(len(store.load(made[TrainSae]).decoder)))  # the local namer skips none
        if PlanNaming in made:
            units = [unit for shard in store.load(made[PlanNaming]).shards for unit in store.load(shard).units]
        count = len(units)
        if llm.labels:
            if (concepts := named) is None:
                unmerged = [Concept(name=f"unit {unit}", units=[unit]) for unit in units]
                concepts = store.save(Concepts(concepts=unmerged, dictionary=made[TrainSae], namer=""))
                assumptions.append("Each unit gets a name of its own. Units that share one are labelled only once.")
            shards = Steps(settings, runner).first_questions(made.get(AssemblePlaces) or made[Assemble], concepts)
            labelling = labelling_estimate(shards, concepts, settings, trial, store)
            labelling = labelling._replace(at_most=labelling.at_most or not named)
    else:
        count = _possible_units(settings, store.load(dataset.backbone).spec.width)
        labelling = assumed_labelling(count, settings, trial) if llm.labels else None
        assumptions.append(
            "No units are stored yet, so every one that could be named is counted as a concept. Pruning and merging "
            "will leave fewer."
        )
    estimates = [trial_estimate(llm)]
    estimates += [naming_estimate(count, settings, trial)] if llm.names else []
    estimates += [labelling] if labelling else []
    each = labelling.tokens.scaled(1 / count) if labelling and count > 1 and not named else None
    return Forecast(estimates, assumptions, budget.account.peek(), each)


def _possible_units(settings: RunSettings, width: int) -> int:
    """The most that can get a name."""
    units = int(settings.sae.units_per_feature * width * (UNITS_IN_ALL if settings.recipe == "default" else 1))
    return min(units, most_named(settings, width)) if settings.llm.names else units
