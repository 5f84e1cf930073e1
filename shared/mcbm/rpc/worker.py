"""One replica of a training service: it takes a task if it has room, and streams the task's progress."""

import asyncio
import contextlib
import contextvars
import dataclasses
import os
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import Message
from grpc.aio import ServicerContext
from prometheus_client import Counter, Gauge
from pydantic import BaseModel

from mcbm.context import Context, Stages, perform
from mcbm.errors import BusyError, McbmError, UnavailableError
from mcbm.llm.tasks import MergeNames, PaidTask
from mcbm.models import hub
from mcbm.numerics.device import best_precision
from mcbm.progress import Cancelled
from mcbm.rpc.server import grpc_server
from mcbm.rpc.task_messages import MAX_MESSAGE_BYTES, RUN_METADATA, from_request, request_type, service_descriptor
from mcbm.rpc.v1 import task_pb2_grpc
from mcbm.rpc.v1.task_pb2 import ArtifactRef, DescribeRequest, DescribeResponse, TaskUpdate
from mcbm.serving.http import create_app, http_server
from mcbm.serving.logs import log, log_context
from mcbm.serving.shutdown import stop_signal
from mcbm.settings.service import ServiceSettings
from mcbm.store import Ref
from mcbm.tasks import ImageTextModel, PartModel, Task

_LONGEST_CALL_S = 14 * 24 * 3600
_CALLS_PER_TASK = 8  # that an LLM task usually has ready at once, or more
_UPDATE_EVERY_S = 0.2
_LAST_WORDS_S = 5  # for a cancelled task to store the replies that are on their way
_RUNNING = Gauge("mcbm_tasks_running", "Tasks that this replica is doing")
_TASKS = Counter("mcbm_tasks", "Tasks that this replica has finished", ["task"])


class Service(NamedTuple):
    name: str
    stages: Stages


class _StreamedProgress:
    """Carries a stage's reports from its threads to its call, and the call's cancellation back."""

    def __init__(self) -> None:
        self.updates: asyncio.Queue[TaskUpdate | None] = asyncio.Queue()
        self.cancelled = threading.Event()
        self._loop, self._sent = asyncio.get_running_loop(), 0.0

    def update(self, activity: str, done: int, total: int) -> None:
        if self.cancelled.is_set():
            raise Cancelled
        if done in (0, total) or time.monotonic() - self._sent > _UPDATE_EVERY_S:
            self._sent = time.monotonic()
            self._send(TaskUpdate(progress=TaskUpdate.Progress(activity=activity, done=done, total=total)))

    def note(self, message: str) -> None:
        self._send(TaskUpdate(note=message))

    def _send(self, update: TaskUpdate) -> None:
        self._loop.call_soon_threadsafe(self.updates.put_nowait, update)


class Worker:
    def __init__(self, service: Service, settings: ServiceSettings, context: Context) -> None:
        self._service, self._settings, self._context = service, settings, context
        self._pool = ThreadPoolExecutor(settings.concurrency * settings.llm_tasks)
        self.running: dict[asyncio.Future[Ref[Any] | None], Fraction] = {}  # with the load of each

    @contextlib.asynccontextmanager
    async def listen(self) -> AsyncIterator[int]:
        """Take calls inside the block, which is given the port. Leaving it drains."""
        handlers = {
            kind.__name__: grpc.unary_stream_rpc_method_handler(
                partial(self._call, kind), request_type(kind).FromString, TaskUpdate.SerializeToString
            )
            for kind in self._service.stages
        }
        name = service_descriptor(self._service.name).full_name
        services: dict[str, Callable[[grpc.aio.Server], None]] = {
            name: lambda server: server.add_generic_rpc_handlers(
                [grpc.method_handlers_generic_handler(name, handlers)]
            ),
            "mcbm.rpc.v1.WorkerService": partial(task_pb2_grpc.add_WorkerServiceServicer_to_server, self),
        }
        async with grpc_server(
            services,
            self._settings.access,
            self._settings.grpc_port,
            max_message_bytes=MAX_MESSAGE_BYTES,
            longest_call_s=_LONGEST_CALL_S,
            drain_s=self._settings.drain_seconds,
        ) as server:
            yield server.port

    async def Describe(self, request: DescribeRequest, _: ServicerContext[Any, Any]) -> DescribeResponse:
        response = DescribeResponse(precision=best_precision(self._context.device))
        if request.HasField("image_text_model"):
            self._settings.check_model("image_text_model", request.image_text_model)
            with _final_errors():
                response.image_text_revision = await asyncio.to_thread(hub.revision, request.image_text_model)
        if request.HasField("part_model"):
            self._settings.check_model("part_model", request.part_model)
            with _final_errors():
                response.part_revision = await asyncio.to_thread(hub.revision, request.part_model)
        if request.HasField("text_model"):
            self._settings.check_model("text_model", request.text_model)
            with _final_errors():
                response.text_revision = await asyncio.to_thread(hub.revision, request.text_model)
        return response

    async def _call(
        self, kind: type[Task[Any]], request: Message, call: ServicerContext[Any, Any]
    ) -> AsyncIterator[TaskUpdate]:
        if sum(self.running.values()) >= self._settings.concurrency:
            raise BusyError("This replica is busy. Try another, or try again shortly.")
        task = from_request(kind, request)
        self._admit(task)
        progress = _StreamedProgress()
        with log_context(run=dict(call.invocation_metadata() or ()).get(RUN_METADATA), task=task.key):
            work = partial(contextvars.copy_context().run, self._perform, task, progress)
        # The place is held until the thread ends, which may be well after the caller has gone.
        future = asyncio.get_running_loop().run_in_executor(self._pool, work)
        self.running[future] = self._load(task)
        future.add_done_callback(self.running.pop)
        future.add_done_callback(lambda _: progress.updates.put_nowait(None))
        try:
            yield TaskUpdate()
            while (update := await progress.updates.get()) is not None:
                yield update
            if ref := future.result():
                yield TaskUpdate(result=ArtifactRef(kind=ref.kind, digest=ref.digest))
        finally:
            progress.cancelled.set()

    def _load(self, task: Task[Any]) -> Fraction:
        """Tasks that wait share a place, but only as many as keep the LLM busy: the rest are for other replicas."""
        if not task.concurrent:
            return Fraction(1)
        holders = (self._context.llm, task.terms if isinstance(task, PaidTask) else None)
        limits = (max(1, holder.concurrency // _CALLS_PER_TASK) for holder in holders if holder and holder.concurrency)
        return Fraction(1, min([self._settings.llm_tasks, *limits]))

    def _admit(self, part: object) -> None:
        """Refuse a task that names a model which the operator has not. The LLM's stages check its address."""
        if isinstance(part, ImageTextModel):
            self._settings.check_model("image_text_model", part.name)
        elif isinstance(part, PartModel):
            self._settings.check_model("part_model", part.name)
        elif isinstance(part, MergeNames) and isinstance(part.embeddings, str):
            self._settings.check_model("text_model", part.embeddings)
        elif isinstance(part, BaseModel):
            for _, value in part:
                self._admit(value)
        elif isinstance(part, list | tuple):
            for value in part:
                self._admit(value)

    def _perform(self, task: Task[Any], progress: _StreamedProgress) -> Ref[Any] | None:
        log.info("task started")
        try:
            with _RUNNING.track_inprogress(), _final_errors():
                ref = perform(task, self._service.stages, dataclasses.replace(self._context, progress=progress))
        except Cancelled:
            log.info("task cancelled")
            return None
        except Exception as error:
            log.warning("task failed", cause=str(error), exc_info=not isinstance(error, McbmError))
            if isinstance(error, McbmError):
                raise
            raise McbmError(f"{type(error).__name__}: {error}. The service's log has the traceback.") from None
        _TASKS.labels(type(task).__name__).inc()
        log.info("task finished")
        return ref


@contextlib.contextmanager
def _final_errors() -> Iterator[None]:
    """A stage has done its own waiting and retrying, so its errors must not get a status that callers retry."""
    try:
        yield
    except (UnavailableError, BusyError) as error:
        raise McbmError(str(error)) from None


async def serve(service: Service, settings: ServiceSettings, context: Context) -> None:
    """Serve until SIGTERM, then drain."""
    stop, worker = stop_signal(), Worker(service, settings, context)
    app = create_app(f"mcbm {service.name}", settings.access, ready=lambda: not stop.is_set(), public=["/metrics"])
    async with contextlib.AsyncExitStack() as probes:
        async with worker.listen() as port:
            # Probes are answered from when calls are taken until they have drained.
            await probes.enter_async_context(http_server(app, settings.access, settings.port))
            log.info("serving", service=service.name, grpc_port=port)
            await stop.wait()
        if worker.running:
            await asyncio.wait(worker.running, timeout=_LAST_WORDS_S)
    log.info("stopped", abandoned=len(worker.running))
    if worker.running:
        os._exit(0)  # a thread cannot be interrupted, and a half-made artifact is harmless
