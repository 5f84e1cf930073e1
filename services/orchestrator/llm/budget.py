"""The spending cap. The run's one process holds it, and hands each paid task an allowance."""

from collections.abc import Sequence
from typing import Any

from mcbm.errors import BudgetError, McbmError
from mcbm.llm.artifacts import Trial
from mcbm.llm.ledger import Account
from mcbm.llm.settings import LlmSettings
from mcbm.llm.tasks import P, PaidTask, Terms, TryLlm
from mcbm.llm.usage import Tokens, dollars
from mcbm.services.orchestrator.runners.runner import Runner
from mcbm.store import Ref


class Budget:
    def __init__(self, settings: LlmSettings, runner: Runner, account: str) -> None:
        self._settings, self._runner = settings, runner
        self.account = Account(runner.store.blobs, account, settings.prices)
        self._image_tokens: int | None = None
        self._proven: set[type[PaidTask[Any]]] = set()

    def map(self, tasks: Sequence[PaidTask[P]]) -> list[Ref[P]]:
        """As `Runner.map`, in as many waves as it takes for every task to finish."""
        store, waiting = self._runner.store, dict(enumerate(tasks))
        done: dict[int, Ref[P]] = {}
        needs: dict[int, Tokens] = {}
        while True:
            for index in list(waiting):
                while (ref := store.find((task := waiting[index]).key)) is not None:
                    if (short := store.load(ref).needs) is None:
                        done[index] = ref
                        del waiting[index]
                        break
                    needs[index], waiting[index] = short, task.model_copy(update={"part": task.part + 1})
            if not waiting:
                return [done[index] for index in range(len(tasks))]
            # The first task of a kind goes alone, so that a model that refuses is not tried on every worker.
            chosen = list(waiting)[: None if type(tasks[0]) in self._proven else 1]
            self._dispatch([waiting[index] for index in chosen], [needs.get(index, Tokens()) for index in chosen])
            self._proven.add(type(tasks[0]))

    def run(self, task: PaidTask[P]) -> Ref[P]:
        return self.map([task])[0]

    def try_llm(self, task: TryLlm) -> Trial:
        """The trial's bill shows the most that an image costs in later calls."""
        trial = self._runner.store.load(self.run(task))
        self._image_tokens = trial.image_tokens
        return trial

    def _dispatch(self, tasks: list[PaidTask[P]], needs: list[Tokens]) -> None:
        settings = self._settings
        self.account.settle()
        left = allowance = None
        if settings.budget is not None and settings.prices is not None:
            left, dearest = settings.budget - self.account.cost(), max(need.cost(settings.prices) for need in needs)
            if left < dearest:
                raise BudgetError(
                    f"The budget of {dollars(settings.budget)} is reached: {dollars(self.account.cost())} is spent, "
                    f"and the next call could cost {dollars(dearest)}. Every reply is kept, so run the same command "
                    "with a higher --budget to continue."
                )
            tasks = tasks[: max(1, int(left / dearest / 2))] if dearest else tasks
            allowance = left / len(tasks)
        wave = self.account.reserve(left)
        terms = {
            "reservation": wave.name,
            "allowance": allowance,
            "prices": settings.prices,
            "image_tokens": self._image_tokens,
            "concurrency": settings.concurrency,
            "timeout": settings.timeout,
        }
        try:
            self._runner.map(
                [
                    task.model_copy(update={"terms": Terms.model_validate(terms | {"share": share})})
                    for share, task in enumerate(tasks)
                ]
            )
            if (reason := wave.closed()) is not None:
                raise McbmError(reason)
        finally:
            self.account.settle()
