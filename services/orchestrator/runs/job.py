"""The one process of a run on a server. Started again, it carries on from what the store holds."""

import hashlib
import os
import signal
import sys
import threading
import time
from types import TracebackType
from typing import Self

from mcbm.artifacts.data import Dataset
from mcbm.errors import InputError, McbmError
from mcbm.progress import Cancelled, Progress
from mcbm.services.orchestrator.pipeline import run_pipeline
from mcbm.services.orchestrator.runners.remote import Remote
from mcbm.services.orchestrator.runs import demand
from mcbm.services.orchestrator.runs.records import Runs, RunStatus, Step
from mcbm.services.report.metrics import run_metrics
from mcbm.serving.logs import log, log_context
from mcbm.settings.run import FitSettings
from mcbm.settings.service import OrchestratorSettings, S3Settings
from mcbm.store import Ref, Store
from mcbm.store.s3 import S3Blobs

_TICK_S = 0.5
_HEARTBEAT_S = 5
_MAX_NOTES = 200


class Reporter:
    """A run's `Progress`. A thread copies it to the store, and looks there for a cancellation."""

    def __init__(self, runs: Runs, status: RunStatus) -> None:
        self._runs, self.status = runs, status
        self._demand: dict[str, int] = {}
        self._lock, self._stop, self._cancelled = threading.Lock(), threading.Event(), False
        self._thread = threading.Thread(target=self._keep_reporting, daemon=True)

    def __enter__(self) -> Self:
        self.status.state = "running"
        self._thread.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stop.set()
        self._thread.join()

    def update(self, activity: str, done: int, total: int) -> None:
        self._check()
        with self._lock:
            self.status.progress[activity] = Step(done=done, total=total)

    def note(self, message: str) -> None:
        with self._lock:
            if message not in self.status.notes and len(self.status.notes) < _MAX_NOTES:
                self.status.notes.append(message)

    def demand(self, service: str, tasks: int) -> None:
        self._check()
        self._demand = {service: tasks}

    def _check(self) -> None:
        if self._cancelled:
            raise Cancelled

    def _keep_reporting(self) -> None:
        reported, when = None, 0.0
        while not self._stop.wait(_TICK_S):
            with self._lock:
                status, tasks = self.status.model_copy(deep=True), self._demand
            try:
                self._cancelled = self._runs.is_cancelled(status.id)
                if (status, tasks) != reported or time.monotonic() - when > _HEARTBEAT_S:
                    self._runs.report(status)
                    demand.publish(self._runs.blobs, status.id, tasks)
                    reported, when = (status, tasks), time.monotonic()
            except McbmError as error:
                log.warning("progress not stored", run=status.id, cause=str(error))


def conduct(run: str, store: Store, server: OrchestratorSettings, s3: S3Settings) -> None:
    """Take a run to its end, and store how it ended."""
    runs = Runs(store.blobs)
    status = runs.status(run)
    if not status.finished:
        log.info("run started")
        try:
            with Reporter(runs, status) as reporter:
                _fit(reporter, runs, store, server, s3)
            status.state = "succeeded"
        except Cancelled:
            status.state = "cancelled"
        except McbmError as error:
            status.state, status.error = "failed", str(error)
        except Exception as error:
            log.exception("run failed")
            activity = next(reversed(status.progress), "Starting")
            status.state, status.error = "failed", f"{activity} failed in the run's process. {error!r:.300}"
        runs.report(status)
        log.info("run ended", state=status.state, error=status.error)
    runs.close(run)


def _fit(reporter: Reporter, runs: Runs, store: Store, server: OrchestratorSettings, s3: S3Settings) -> None:
    status = reporter.status
    request = runs.request(status.id)
    settings = request.checked_settings(server)
    if request.dataset is None:
        assert request.data is not None and isinstance(settings, FitSettings)
        dataset = _import_once(status.id, request.data, settings, server, s3, store, reporter)
        settings = settings.for_run()
    else:
        dataset = request.dataset
    runner = Remote(
        store,
        reporter,
        server.addresses,
        key=server.access.key or "",
        run=status.id,
        demand=reporter.demand,
        patience=server.wait_seconds,
    )
    result = run_pipeline(dataset, settings, runner, account=hashlib.sha256(status.name.encode()).hexdigest())
    run = store.load(result)
    outcome = store.load(run.outcome)
    metrics = run_metrics(run, store.load(outcome.model), store)
    if runs.is_cancelled(status.id):
        raise Cancelled
    store.link(f"galleries/{outcome.model.digest}", outcome.gallery)
    store.link(f"models/{status.name}", outcome.model)
    status.result, status.metrics = result, metrics


def _import_once(
    run: str,
    address: str,
    settings: FitSettings,
    server: OrchestratorSettings,
    s3: S3Settings,
    store: Store,
    progress: Progress,
) -> Ref[Dataset]:
    """A restarted run keeps the data that it began with, whatever has happened to the bucket since."""
    from mcbm.services.orchestrator.runs.bucket_data import import_data

    if (dataset := store.find(link := f"runs/{run}/dataset")) is None:
        try:
            dataset = import_data(address, settings, server, s3, store, progress)
        except McbmError as error:
            raise type(error)(f"Reading the data failed. {error}") from None
        store.link(link, dataset)
    return dataset


def main(server: OrchestratorSettings, s3: S3Settings) -> None:
    """Exits with 0 once the run's end is stored, be it a failure. Any other status asks for a restart."""
    if server.run_id is None:
        raise InputError("MCBM_RUN_ID is not set. Start runs through the orchestrator, with `mcbm fit --server`.")
    # There is nothing to drain: replicas see their calls end. A container's first process has no default handler.
    signal.signal(signal.SIGTERM, lambda number, _: os._exit(128 + number))
    if server.supervised:
        threading.Thread(target=_end_with_parent, daemon=True).start()
    with log_context(run=server.run_id):
        conduct(server.run_id, Store(S3Blobs(s3)), server, s3)


def _end_with_parent() -> None:
    """The next orchestrator will start this run again, and there must never be two of it."""
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)
