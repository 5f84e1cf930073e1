"""The stages of a run that an LLM does: the trial call, naming, and labelling in one sample or in rounds."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import UNLABELLED, Labels, Questions
from mcbm.errors import McbmError
from mcbm.llm.artifacts import Answers, NameEmbeddings, Round, Transcript, UnitNames
from mcbm.llm.responses import UNUSABLE
from mcbm.llm.tasks import ChooseReferences, LabelWithLlm, NameWithLlm, PlanRound
from mcbm.llm.usage import consistency, unusable_advice
from mcbm.services.orchestrator.llm import plan as llm_plan
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.llm.estimate import labelling_estimate
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref


class Consultant:
    """Making one makes the trial call, unless its reply is stored."""

    def __init__(self, settings: RunSettings, runner: Runner, account: str) -> None:
        self._settings, self._runner, self._store = settings, runner, runner.store
        self._budget = Budget(settings.llm, runner, account)
        self._trial = self._store.load(self._budget.run(llm_plan.trial_task(settings.llm)))
        self._budget.image_tokens = self._trial.image_tokens
        self._llm, self._grid = llm_plan.llm_of(settings.llm, self._trial), llm_plan.grid_of(settings.llm, self._trial)
        self._names: list[Ref[UnitNames]] = []
        self._answers: list[Ref[Answers]] = []
        if self._trial.one_image:
            runner.progress.note(f"{self._llm.url} takes one image in a request, so no reference grid is shown.")
        if not self._trial.saw:
            runner.progress.note(f"{self._llm.model} did not name the colour of a plain picture. Check its labels.")

    def name(self, features: Ref[Features], dictionary: Ref[Dictionary]) -> Ref[Concepts]:
        settings, runner = self._settings, self._runner
        plan = self._store.load(runner.run(llm_plan.naming_plan_task(features, dictionary, settings)))
        self._names = self._budget.map(
            llm_plan.naming_tasks(features, dictionary, plan, self._llm, settings, runner.precision(settings))
        )
        results = [self._store.load(ref) for ref in self._names]
        self._check(NameWithLlm.activity, _outcomes(results))
        if not (names := [item.name for result in results for item in result.names]):
            raise McbmError(
                f"{self._llm.model} named no unit without giving a class away. Say what the images show with "
                "--domain, or choose another model."
            )
        embeddings: Ref[NameEmbeddings] | str = settings.llm.text_model
        if settings.llm.embedding_model:
            embeddings = self._budget.run(llm_plan.embedding_task(names, self._llm, settings.llm.embedding_model))
            if self._store.load(embeddings).values is None:
                raise McbmError(f"{self._llm.url} sent no usable embeddings. Leave llm.embedding_model out.")
        return runner.run(llm_plan.merging_task(dictionary, self._names, embeddings, self._llm, settings))

    def label(self, features: Ref[Features], concepts: Ref[Concepts]) -> list[Ref[Labels]]:
        settings, runner, store = self._settings, self._runner, self._store
        shards = llm_plan.first_questions(features, concepts, settings, runner)
        references = None
        if self._grid.reference:
            references = runner.run(ChooseReferences(features=features, concepts=concepts, count=self._grid.size**2))
        runner.progress.note(labelling_estimate(shards, concepts, settings, self._trial, store).sentence(settings.llm))

        outcomes = Counter[str]()

        def ask(shards: Sequence[Ref[Questions]]) -> list[Ref[Labels]]:
            task = partial(
                LabelWithLlm,
                llm=self._llm,
                features=features,
                concepts=concepts,
                references=references,
                grid=self._grid,
            )
            tasks = [task(questions=shard, domain=settings.domain, seed=settings.seed) for shard in shards]
            self._answers += (refs := self._budget.map(tasks))
            results = [store.load(ref) for ref in refs]
            outcomes.update(_outcomes(results))
            self._check(LabelWithLlm.activity, outcomes)
            return [result.labels for result in results if result.labels]

        groups = [[labels] for labels in ask(shards)]
        going: dict[int, Ref[Round] | None] = dict.fromkeys(range(len(groups)) if settings.llm.in_rounds else ())
        while going:
            rounds, layer = settings.llm.rounds, settings.layer
            plans = runner.map(
                [
                    PlanRound(features=features, labels=groups[group], previous=previous, settings=rounds, layer=layer)
                    for group, previous in going.items()
                ]
            )
            wanted = {group: (plan, store.load(plan).questions) for group, plan in zip(going, plans, strict=True)}
            going = {group: plan for group, (plan, questions) in wanted.items() if questions}
            for group, labels in zip(going, ask([found for _, found in wanted.values() if found]), strict=True):
                groups[group].append(labels)
        return [labels for group in groups for labels in group]

    def summary(self, features: Ref[Features], concepts: Ref[Concepts]) -> dict[str, Any]:
        """What metrics.json shows under `llm`."""
        store, account, priced = self._store, self._budget.account, self._settings.llm.prices is not None
        account.settle()
        answers = [store.load(ref) for ref in self._answers]
        values = [store.load(result.labels).values for result in answers if result.labels]
        transcript = Transcript(
            features=features, concepts=concepts, names=self._names, answers=self._answers, grid=self._grid
        )
        return {
            "model": self._llm.model,
            "url": self._llm.url,
            "usage": account.total.billed.model_dump(),
            "unconfirmed": account.total.unconfirmed.model_dump(),
            "cost": account.cost(unconfirmed=False) if priced else None,
            "cost_at_most": account.cost() if priced else None,
            "units": dict(_outcomes([store.load(ref) for ref in self._names])),
            "grids": dict(_outcomes(answers)),
            "labels": sum(int((part != UNLABELLED).sum()) for part in values),
            "unlabelled": sum(int((part == UNLABELLED).sum()) for part in values),
            "consistency": consistency(*(sum(result.repeats[times] for result in answers) for times in range(3))),
            "transcript": store.save(transcript).digest,
        }

    def _check(self, activity: str, outcomes: Counter[str]) -> None:
        """What little is left of a mostly failed stage would make a model that only looks sound."""
        failed = Counter({outcome: outcomes[outcome] for outcome in UNUSABLE})
        if 2 * failed.total() > outcomes.total():
            raise McbmError(
                f"{activity}: {self._llm.model} gave no usable answer to {failed.total():,} of {outcomes.total():,} "
                f"questions. {unusable_advice(failed.most_common(1)[0][0])}"
            )


def _outcomes(results: Sequence[UnitNames | Answers]) -> Counter[str]:
    return sum((Counter(result.outcomes) for result in results), Counter())
