"""Where tasks are done. The pipeline does not know whether that is this process or a cluster."""

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol

from mcbm import hub
from mcbm.compute import choose_precision
from mcbm.context import Context, perform
from mcbm.progress import Progress
from mcbm.services.orchestrator.overlapping import perform_together
from mcbm.settings import Precision, RunSettings
from mcbm.store import Ref, Store
from mcbm.store.artifact import A
from mcbm.tasks import ImageTextModel, Task


class Runner(Protocol):
    @property
    def store(self) -> Store: ...

    @property
    def progress(self) -> Progress: ...

    def precision(self, settings: RunSettings) -> Precision:
        """The precision in which the workers will compute, which results are keyed by."""

    def image_text_model(self, settings: RunSettings) -> ImageTextModel:
        """The workers' revision of the local image-text model, which they download if need be."""

    def run(self, task: Task[A]) -> Ref[A]: ...

    def map(self, tasks: Sequence[Task[A]]) -> list[Ref[A]]:
        """Do independent tasks of one kind, in any order. The results are in the order given."""


class Embedded:
    """Stages as function calls. A service is imported only when it has work, so a finished run repeats quickly."""

    def __init__(self, context: Context) -> None:
        self._context, self.store, self.progress = context, context.store, context.progress

    def precision(self, settings: RunSettings) -> Precision:
        return choose_precision(settings.precision)

    def image_text_model(self, settings: RunSettings) -> ImageTextModel:
        name = settings.image_text_model
        return ImageTextModel(name=name, revision=hub.revision(name), precision=self.precision(settings))

    def run(self, task: Task[A]) -> Ref[A]:
        return self.map([task])[0]

    def map(self, tasks: Sequence[Task[A]]) -> list[Ref[A]]:
        refs = [self.store.find(task.key) for task in tasks]
        missing = [index for index, ref in enumerate(refs) if ref is None]
        if missing and tasks[0].concurrent:
            return perform_together(tasks, self._context)
        for done, index in enumerate(missing):
            task = tasks[index]
            self.progress.update(task.activity, done, len(missing))
            refs[index] = perform(task, import_module(f"mcbm.services.{task.service}.stage").STAGES, self._context)
            self.progress.update(task.activity, done + 1, len(missing))
        return [ref for ref in refs if ref is not None]
