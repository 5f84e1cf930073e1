"""Starting and cancelling runs, and seeing that each unfinished one has its process."""

import threading

from mcbm.errors import BusyError, InputError, McbmError, NotFoundError, UnavailableError
from mcbm.services.orchestrator.runs.launchers import Launcher
from mcbm.services.orchestrator.runs.records import Runs, RunStatus
from mcbm.services.orchestrator.runs.request import RunRequest
from mcbm.serving.logs import log
from mcbm.settings.service import OrchestratorSettings


class Supervisor:
    def __init__(self, runs: Runs, launcher: Launcher, server: OrchestratorSettings) -> None:
        self.runs, self._launcher, self._server = runs, launcher, server
        self._lock = threading.Lock()

    def check(self, request: RunRequest) -> None:
        request.checked_settings(self._server)

    def start(self, request: RunRequest) -> RunStatus:
        """A request that is already being carried out gets that run, so a caller may safely repeat itself."""
        if (request.data is None) == (request.dataset is None):
            raise InputError('Say where the images are, with either "data": "s3://bucket/folder" or "dataset".')
        self.check(request)
        if (ref := request.dataset) and not (
            ref.kind == "Dataset" and self.runs.blobs.has(f"objects/{ref.digest}.json")
        ):
            raise NotFoundError("The store holds no such data set. Upload it with `mcbm fit --server`.")
        with self._lock:
            live = [status for status in map(self.runs.status, self.runs.unfinished()) if not status.finished]
            for status in live:
                if status.name != request.name:
                    continue
                if self.runs.request(status.id) == request:
                    return status
                # The two would share a spending ledger, and the slower would replace the other's model.
                raise McbmError(f"Run {status.id} is already making {status.name}. Cancel it, or choose another name.")
            if len(live) >= self._server.max_runs:
                raise BusyError(
                    f"This server has {len(live)} unfinished runs, its limit. Try again when one has ended."
                )
            run = self.runs.create(request)
            log.info("run accepted", run=run, name=request.name)
            self._tend(run)
        return self.runs.status(run)

    def cancel(self, run: str) -> RunStatus:
        """A run that has ended stays as it ended."""
        with self._lock:
            if not self.runs.status(run).finished:
                self.runs.cancel(run)
                log.info("run cancelled", run=run)
                self._tend(run)
        return self.runs.status(run)

    def tend_all(self) -> None:
        for run in self.runs.unfinished():
            with self._lock:
                self._tend(run)

    def _tend(self, run: str) -> None:
        status = self.runs.status(run)
        try:
            if status.state == "cancelled":
                self._launcher.stop(run)
            reason = None if status.finished else self._launcher.ensure(run)
        except InputError as error:
            reason = str(error)
        except UnavailableError as error:
            log.warning("run not tended", run=run, cause=str(error))
            return
        if reason and not (status := self.runs.status(run)).finished:
            status.state, status.error = "failed", f"The run has no process. {reason} The operator's logs say more."
            self.runs.report(status)
        if status.finished:
            self.runs.close(run)
