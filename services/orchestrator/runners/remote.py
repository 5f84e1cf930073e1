"""Tasks as calls to the services.

Nothing is queued anywhere. Each task is offered to one replica after another until one has room, so a run uses as many
replicas as there are, without knowing how many that is.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from functools import cache, partial
from typing import Any, TypeVar

import grpc
from grpc import StatusCode

from mcbm.errors import McbmError, UnavailableError
from mcbm.llm.tasks import MergeNames
from mcbm.progress import Progress
from mcbm.rpc.status import error_from
from mcbm.rpc.task_messages import RUN_METADATA, path_of, to_request
from mcbm.rpc.v1.task_pb2 import DescribeRequest, TaskUpdate
from mcbm.rpc.v1.task_pb2_grpc import WorkerServiceStub
from mcbm.services.orchestrator.runners.replicas import Replicas
from mcbm.serving.logs import log
from mcbm.settings.run import Precision, RunSettings
from mcbm.store import Ref, Store
from mcbm.store.artifact import A
from mcbm.tasks import Embed, ImageTextModel, PartModel, Task

T = TypeVar("T")

_LOST = (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.INTERNAL)  # a stage's own failure is none of these
_MAX_LOSSES = 8
_MAX_CALLS = 512
_LOOKUPS = 8  # at once: a large run has thousands of shards
_LONGEST_PAUSE_S = 0.5
_NOTICE_S = 15


class Remote:
    """`demand` is told, twice a second or more, how many tasks of a service wait or run. It may raise `Cancelled`."""

    def __init__(
        self,
        store: Store,
        progress: Progress,
        addresses: Mapping[str, str],
        *,
        key: str,
        run: str,
        demand: Callable[[str, int], None],
        patience: float,
    ) -> None:
        self.store, self.progress, self._demand = store, progress, demand
        self._metadata = (("authorization", f"Bearer {key}"), (RUN_METADATA, run))
        self._offers = {name: _Offers(name, Replicas(where), progress, patience) for name, where in addresses.items()}
        self._described = cache(self._describe)

    def precision(self, settings: RunSettings) -> Precision:
        return self._described(Embed.service).precision if settings.precision == "auto" else settings.precision

    def image_text_model(self, settings: RunSettings) -> ImageTextModel:
        name, precision = settings.image_text_model, self.precision(settings)
        revision = self._described(Embed.service, image_text_model=name).image_text_revision
        return ImageTextModel(name=name, revision=revision, precision=precision)

    def part_model(self, settings: RunSettings) -> PartModel:
        revision = self._described(Embed.service, part_model=settings.part_model).part_revision
        return PartModel(name=settings.part_model, revision=revision, precision=self.precision(settings))

    def text_revision(self, name: str) -> str:
        return str(self._described(MergeNames.service, text_model=name).text_revision)

    def run(self, task: Task[A]) -> Ref[A]:
        return self.map([task])[0]

    def map(self, tasks: Sequence[Task[A]]) -> list[Ref[A]]:
        keys = [task.key for task in tasks]
        with ThreadPoolExecutor(_LOOKUPS) as pool:
            refs = dict(zip(keys, pool.map(self.store.find, keys), strict=True))
        if missing := [task for key, task in dict(zip(keys, tasks, strict=True)).items() if refs[key] is None]:
            refs |= self._dispatch(missing)
        return [ref for key in keys if (ref := refs[key]) is not None]

    def _dispatch(self, tasks: list[Task[A]]) -> dict[str, Ref[A]]:
        activity, offers = tasks[0].activity, self._offers[tasks[0].service]
        waiting, losses = deque(tasks), Counter[str]()
        running: dict[Future[Ref[A] | None], tuple[Task[A], Any]] = {}
        refs: dict[str, Ref[A]] = {}
        shares = dict.fromkeys((task.key for task in tasks), 0.0)

        def advance(key: str, step: str, done: int, total: int) -> None:
            """Shards that run side by side make one bar."""
            if len(tasks) == 1:
                self.progress.update(step, done, total)
            elif step == activity and total:
                shares[key] = done / total
                self.progress.update(activity, round(100 * sum(shares.values())), 100 * len(tasks))

        advance(tasks[0].key, activity, 0, 1)
        pool = ThreadPoolExecutor(_MAX_CALLS)
        offers.reset()
        try:
            while waiting or running:
                self._demand(offers.service, len(waiting) + len(running))
                pause = _LONGEST_PAUSE_S
                if waiting and len(running) < _MAX_CALLS:
                    if (call := offers.make(partial(self._start, waiting[0]))) is not None:
                        task = waiting.popleft()
                        running[pool.submit(self._follow, call, partial(advance, task.key))] = task, call
                    pause = offers.pause
                if not running:
                    time.sleep(pause)
                for future in wait(running, pause, FIRST_COMPLETED).done:
                    task, _ = running.pop(future)
                    offers.reset()
                    if (ref := future.result()) is not None:
                        refs[task.key] = ref
                        advance(task.key, activity, 1, 1)
                    else:
                        self._count_loss(task, losses)
                        waiting.appendleft(task)
        except grpc.RpcError as failure:
            raise offers.blame(activity, error_from(failure)) from None
        finally:
            for _, call in running.values():
                call.cancel()
            pool.shutdown()
        self._demand(offers.service, 0)
        return refs

    def _start(self, task: Task[Any], channel: grpc.Channel) -> Any:
        """The call, once a replica has taken the task."""
        method: Any = channel.unary_stream(path_of(type(task)), response_deserializer=TaskUpdate.FromString)
        call = method(to_request(task).SerializeToString(), metadata=self._metadata)
        next(call)
        return call

    def _follow(self, call: Any, advance: Callable[[str, int, int], None]) -> Ref[Any] | None:
        """The task's result, or None if its replica was lost."""
        ref: Ref[Any] | None = None
        try:
            for update in call:
                if update.HasField("result"):
                    ref = Ref(update.result.kind, update.result.digest)
                elif update.HasField("note"):
                    self.progress.note(update.note)
                else:
                    advance(update.progress.activity, update.progress.done, update.progress.total)
        except grpc.RpcError as failure:
            if failure.code() not in _LOST:
                raise
        return ref

    def _count_loss(self, task: Task[Any], losses: Counter[str]) -> None:
        losses[task.key] += 1
        log.warning("replica lost", task=task.key, times=losses[task.key])
        if losses[task.key] >= _MAX_LOSSES:
            cause = f"Its replica stopped {_MAX_LOSSES} times during one task. See its log: it may need more memory."
            raise self._offers[task.service].blame(task.activity, UnavailableError(cause))

    def _describe(self, service: str, **models: str) -> Any:
        offers, request = self._offers[service], DescribeRequest(**models)

        def ask(channel: grpc.Channel) -> Any:
            return WorkerServiceStub(channel).Describe(request, metadata=self._metadata)

        offers.reset()
        try:
            while True:
                self._demand(offers.service, 1)
                if (answer := offers.make(ask)) is not None:
                    return answer
                time.sleep(offers.pause)
        except grpc.RpcError as failure:
            activity = f"Loading the {next(iter(models), 'image_text').removesuffix('_model').replace('_', '-')} model"
            raise offers.blame(activity, error_from(failure)) from None


class _Offers:
    """Offers to one service, and how long to wait after a refusal."""

    def __init__(self, service: str, replicas: Replicas, progress: Progress, patience: float) -> None:
        self.service, self._replicas, self._progress, self._patience = service, replicas, progress, patience
        self._title = service.replace("_", "-")
        self.reset()

    def reset(self) -> None:
        """A replica may have room now."""
        self.pause, self._seen, self._noted = 0.0, time.monotonic(), False

    def make(self, offer: Callable[[grpc.Channel], T]) -> T | None:
        """What `offer` returns, or None if the next replica is busy or there is none."""
        try:
            answer = offer(self._replicas.channel)
        except grpc.RpcError as failure:
            if failure.code() == StatusCode.RESOURCE_EXHAUSTED:
                self._seen = time.monotonic()
            elif failure.code() in _LOST:
                self._check_absence(failure.details())
            else:
                raise
            # Slowly, so that a whole round of replicas is tried soon after one of them has finished.
            self.pause = min(_LONGEST_PAUSE_S, max(0.001, 1.2 * self.pause))
            self._replicas.refresh()
            return None
        self.reset()
        return answer

    def blame(self, activity: str, error: McbmError) -> McbmError:
        return type(error)(f"{activity} failed in {self._title}. {error}")

    def _check_absence(self, cause: str | None) -> None:
        absent = time.monotonic() - self._seen
        if absent > self._patience:
            raise UnavailableError(
                f"No {self._title} answered at {self._replicas.address} for {absent:.0f} s ({cause}). "
                "Start one, then start the run again: finished work is kept."
            )
        if absent > _NOTICE_S and not self._noted:
            self._noted = True
            self._progress.note(f"Waiting for {self._title} to start.")
