"""What a stage is given besides its task, and the one way to run a stage."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch

from mcbm.llm.endpoint import Endpoint
from mcbm.numerics.device import best_device
from mcbm.progress import Progress, Silent
from mcbm.store import Artifact, Ref, Store
from mcbm.store.artifact import A
from mcbm.tasks import Task


class Photos(Protocol):
    """The user's image files. They are too large to copy into a local store, so stages ask for them by content."""

    def open(self, digests: Sequence[str]) -> Callable[[str], bytes]:
        """Prepare one shard, and return a thread-safe function from a digest to the file's bytes."""


@dataclass(frozen=True)
class Context:
    store: Store
    progress: Progress = field(default_factory=Silent)
    device: torch.device = field(default_factory=best_device)
    photos: Photos | None = None
    llm: Endpoint | None = None  # the only server that this process may send images to


Stages = Mapping[type[Task[Any]], Callable[[Any, Context], Artifact]]
"""What a service's `stage.py` exports as `STAGES`: the function for each task that it can do."""


def perform(task: Task[A], stages: Stages, context: Context) -> Ref[A]:
    """Make a task's artifact, unless it is already stored."""
    ref = context.store.find(task.key)
    if ref is None:
        ref = context.store.save(stages[type(task)](task, context))
        context.store.link(task.key, ref)
    return ref
