"""One run's paid tasks: done within its budget, checked, and summed up."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import UNLABELLED, Labels, Questions
from mcbm.errors import McbmError
from mcbm.llm.artifacts import Answers, NameEmbeddings, NamingPlan, References, Transcript, UnitNames
from mcbm.llm.responses import UNUSABLE
from mcbm.llm.tasks import EmbedNames, LabelWithLlm, NameWithLlm
from mcbm.llm.usage import consistency, unusable_advice
from mcbm.services.orchestrator.llm.budget import Budget
from mcbm.services.orchestrator.llm.estimate import labelling_estimate
from mcbm.services.orchestrator.llm.plan import grid_of, llm_of, naming_tasks, trial_task
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.settings.run import RunSettings
from mcbm.store import Ref


class LlmSession:
    """Making one makes the trial call, unless its reply is stored."""

    def __init__(self, settings: RunSettings, runner: Runner, budget: Budget) -> None:
        self.settings, self.runner, self._store, self._budget = settings, runner, runner.store, budget
        self._trial = budget.try_llm(trial_task(settings.llm))
        self._llm, self.grid = llm_of(settings.llm, self._trial), grid_of(settings.llm, self._trial)
        self._names: list[Ref[UnitNames]] = []
        self._answers: list[Ref[Answers]] = []
        self._answered = Counter[str]()
        if self._trial.one_image:
            runner.progress.note(f"{self._llm.url} takes one image in a request, so no reference grid is shown.")
        if not self._trial.saw:
            runner.progress.note(f"{self._llm.model} did not name the colour of a plain picture. Check its labels.")

    def name(self, features: Ref[Features], dictionary: Ref[Dictionary], plan: Ref[NamingPlan]) -> list[Ref[UnitNames]]:
        precision = self.runner.precision(self.settings)
        tasks = naming_tasks(features, dictionary, self._store.load(plan), self._llm, self.settings, precision)
        self._names = self._budget.map(tasks)
        results = [self._store.load(ref) for ref in self._names]
        self._check(NameWithLlm.activity, _outcomes(results))
        if not any(result.names for result in results):
            raise McbmError(
                f"{self._llm.model} named no unit without giving a class away. Say what the images show with "
                "--domain, or choose another model."
            )
        return self._names

    def embed(self, names: Sequence[Ref[UnitNames]], model: str) -> Ref[NameEmbeddings]:
        texts = [item.name for ref in names for item in self._store.load(ref).names]
        embeddings = self._budget.run(EmbedNames(llm=self._llm.model_copy(update={"model": model}), names=texts))
        if self._store.load(embeddings).values is None:
            raise McbmError(f"{self._llm.url} sent no usable embeddings. Leave llm.embedding_model out.")
        return embeddings

    def announce(self, shards: Sequence[Ref[Questions]], concepts: Ref[Concepts]) -> None:
        """Say what labelling will cost, from its first questions."""
        estimate = labelling_estimate(shards, concepts, self.settings, self._trial, self._store)
        self.runner.progress.note(estimate.sentence(self.settings.llm))

    def label(
        self,
        shards: Sequence[Ref[Questions]],
        features: Ref[Features],
        concepts: Ref[Concepts],
        references: Ref[References] | None,
    ) -> list[Ref[Labels]]:
        task = partial(LabelWithLlm, llm=self._llm, features=features, concepts=concepts, references=references)
        domain, seed = self.settings.domain, self.settings.seed
        refs = self._budget.map([task(questions=shard, grid=self.grid, domain=domain, seed=seed) for shard in shards])
        results = [self._store.load(ref) for ref in refs]
        self._answers += refs
        self._answered.update(_outcomes(results))
        self._check(LabelWithLlm.activity, self._answered)
        return [result.labels for result in results if result.labels]

    def summary(self, features: Ref[Features], concepts: Ref[Concepts]) -> dict[str, Any]:
        """What metrics.json shows under `llm`."""
        store, account, priced = self._store, self._budget.account, self.settings.llm.prices is not None
        account.settle()
        answers = [store.load(ref) for ref in self._answers]
        values = [store.load(result.labels).values for result in answers if result.labels]
        transcript = Transcript(
            features=features, concepts=concepts, names=self._names, answers=self._answers, grid=self.grid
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
