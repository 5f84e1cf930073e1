"""Tasks as function calls in this process."""

from collections.abc import Sequence
from importlib import import_module

from mcbm.context import Context, perform
from mcbm.models import hub
from mcbm.numerics.device import choose_precision
from mcbm.services.orchestrator.runners.overlapping import perform_together
from mcbm.settings.run import Precision, RunSettings
from mcbm.store import Ref
from mcbm.store.artifact import A
from mcbm.tasks import ImageTextModel, PartModel, Task


class Embedded:
    """Stages as function calls. A service is imported only when it has work, so a finished run repeats quickly."""

    def __init__(self, context: Context) -> None:
        self._context, self.store, self.progress = context, context.store, context.progress

    def precision(self, settings: RunSettings) -> Precision:
        return choose_precision(settings.precision)

    def image_text_model(self, settings: RunSettings) -> ImageTextModel:
        name = settings.image_text_model
        return ImageTextModel(name=name, revision=hub.revision(name), precision=self.precision(settings))

    def part_model(self, settings: RunSettings) -> PartModel:
        name = settings.part_model
        return PartModel(name=name, revision=hub.revision(name), precision=self.precision(settings))

    def text_revision(self, name: str) -> str:
        return hub.revision(name)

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
