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
from mcbm.services.orchestrator.pipeline import first_questions, name_and_label
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref
from mcbm.store.artifact import A
from mcbm.tasks import Assemble, Extract, ImageTextModel, Task, TrainSae

_QUICK = 5000  # images, up to which finding the units takes a minute or two, and the real run reuses them
_QUICK_TASKS = (Extract, Assemble, TrainSae, PlanNaming, MergeNames)


class Forecast(NamedTuple):
    estimates: list[Estimate]
    assumptions: list[str]
    spent: float  # US dollars, by earlier starts of this run
    per_concept: Tokens | None  # of labelling, while it is unknown how many names will merge


class _Stop(Exception):
    """The dry run goes no further."""


class _QuickRunner:
    """Does only quick tasks, and keeps the last result of each kind."""

    def __init__(self, runner: Runner, may_extract: bool) -> None:
        self._runner, self._may_extract, self.store, self.progress = runner, may_extract, runner.store, runner.progress
        self.precision, self.text_revision = runner.precision, runner.text_revision
        self.made: dict[type[Task[Any]], Ref[Any]] = {}

    def image_text_model(self, settings: RunSettings) -> ImageTextModel:
        raise _Stop

    def run(self, task: Task[A]) -> Ref[A]:
        return self.map([task])[0]

    def map(self, tasks: Sequence[Task[A]]) -> list[Ref[A]]:
        kind = type(tasks[0])
        too_large = kind is Extract and not (self._may_extract or all(self.store.find(task.key) for task in tasks))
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
    merged = MergeNames in made
    assumptions = ["Every question is answered the first time, with no reasoning tokens and no discount for caching."]
    if trial is None or trial.image_tokens is None:
        assumptions.append(f"Images are billed by {llm.image_billing} (llm.image_billing). Models differ widely.")
    if TrainSae in made:
        units = list(range(len(store.load(made[TrainSae]).decoder)))  # the local namer skips none
        if PlanNaming in made:
            units = [unit for shard in store.load(made[PlanNaming]).shards for unit in store.load(shard).units]
        count = len(units)
        if llm.labels:
            if (concepts := made.get(MergeNames)) is None:
                unmerged = [Concept(name=f"unit {unit}", units=[unit]) for unit in units]
                concepts = store.save(Concepts(concepts=unmerged, dictionary=made[TrainSae], namer=""))
                assumptions.append("Each unit gets a name of its own. Units that share one are labelled only once.")
            shards = first_questions(made[Assemble], concepts, settings, runner)
            labelling = labelling_estimate(shards, concepts, settings, trial, store)
            labelling = labelling._replace(at_most=labelling.at_most or not merged)
    else:
        count = int(settings.sae.units_per_feature * store.load(dataset.backbone).spec.width)
        labelling = assumed_labelling(count, settings, trial) if llm.labels else None
        assumptions.append(
            "No features are stored yet, so every possible unit is counted as a concept. Pruning and merging will "
            "leave fewer."
        )
    estimates = [trial_estimate(llm)]
    estimates += [naming_estimate(count, settings, trial)] if llm.names else []
    estimates += [labelling] if labelling else []
    each = labelling.tokens.scaled(1 / count) if labelling and count > 1 and not merged else None
    return Forecast(estimates, assumptions, budget.account.peek(), each)
