"""Tasks that mostly wait for a server, done several at a time in this process."""

from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import replace
from importlib import import_module

from mcbm.context import Context, perform
from mcbm.progress import Cancelled, Progress
from mcbm.store import Ref
from mcbm.store.artifact import A
from mcbm.tasks import Task

_AT_ONCE = 8


class _Part:
    """One task's progress, which the main thread adds to the others'."""

    def __init__(self, whole: Progress) -> None:
        self.note, self.done, self.cancelled = whole.note, 0.0, False

    def update(self, activity: str, done: int, total: int) -> None:
        if self.cancelled:
            raise Cancelled
        self.done = done / total


def perform_together(tasks: Sequence[Task[A]], context: Context) -> list[Ref[A]]:
    stages = import_module(f"mcbm.services.{tasks[0].service}.stage").STAGES
    parts = [_Part(context.progress) for _ in tasks]
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        futures = [
            pool.submit(perform, task, stages, replace(context, progress=part))
            for task, part in zip(tasks, parts, strict=True)
        ]
        try:
            while True:
                finished, running = wait(futures, timeout=0.25, return_when=FIRST_EXCEPTION)
                for future in finished:
                    future.result()
                done = sum(1 if future.done() else part.done for future, part in zip(futures, parts, strict=True))
                context.progress.update(tasks[0].activity, round(100 * done), 100 * len(tasks))
                if not running:
                    return [future.result() for future in futures]
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            for part in parts:
                part.cancelled = True
