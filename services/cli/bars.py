"""Progress on standard error: bars on a terminal, and occasional lines in a log."""

import time
from datetime import timedelta
from types import TracebackType
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn, TimeRemainingColumn

from mcbm.services.cli.terminal import plain

_LOG_EVERY = 20  # seconds


class Bars:
    def __init__(self) -> None:
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self._console,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=not self._console.is_terminal,
        )
        self._tasks: dict[str, TaskID] = {}
        self._logged = 0.0

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._console.is_terminal:
            self._bars.stop()

    def update(self, activity: str, done: int, total: int) -> None:
        new = activity not in self._tasks
        if new:
            self._tasks[activity] = self._bars.add_task(plain(activity))
        self._bars.update(self._tasks[activity], completed=done, total=total)
        if not self._console.is_terminal and (new or time.monotonic() - self._logged > _LOG_EVERY):
            self._logged = time.monotonic()
            left = next(task.time_remaining for task in self._bars.tasks if task.id == self._tasks[activity])
            self.note(f"{activity}: {done / total:.0%}, {timedelta(seconds=left)} left" if left else f"{activity}...")

    def note(self, message: str) -> None:
        self._console.print(plain(message), soft_wrap=True)
