"""Where tasks are done. The pipeline does not know whether that is this process or a cluster."""

from collections.abc import Sequence
from typing import Protocol

from mcbm.progress import Progress
from mcbm.settings.run import Precision, RunSettings
from mcbm.store import Ref, Store
from mcbm.store.artifact import A
from mcbm.tasks import ImageTextModel, PartModel, Task


class Runner(Protocol):
    @property
    def store(self) -> Store: ...

    @property
    def progress(self) -> Progress: ...

    def precision(self, settings: RunSettings) -> Precision:
        """The precision in which the workers will compute, which results are keyed by."""

    def image_text_model(self, settings: RunSettings) -> ImageTextModel:
        """The workers' revision of the local image-text model, which they download if need be."""

    def part_model(self, settings: RunSettings) -> PartModel:
        """The same for the model that finds parts."""

    def text_revision(self, name: str) -> str:
        """The same for the local text model that merges an LLM's names."""

    def run(self, task: Task[A]) -> Ref[A]: ...

    def map(self, tasks: Sequence[Task[A]]) -> list[Ref[A]]:
        """Do independent tasks of one kind, in any order. The results are in the order given."""
