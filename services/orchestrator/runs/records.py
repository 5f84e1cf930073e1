"""A server's runs. They live in the store, so any process can pick them up.

runs/ID/request.json   written once, by the API
runs/ID/status.json    written by the run's process, or by the API when there will be no more of those
runs/ID/cancelled
unfinished/ID          so that nobody has to read every run there ever was
"""

import re
import secrets
from typing import Any, Literal

from pydantic import BaseModel, Field

from mcbm.errors import NotFoundError
from mcbm.services.orchestrator.runs import demand
from mcbm.services.orchestrator.runs.request import RunRequest
from mcbm.store import Blobs, Ref


class Step(BaseModel):
    done: int
    total: int


class RunStatus(BaseModel):
    id: str
    name: str
    state: Literal["waiting", "running", "succeeded", "failed", "cancelled"] = "waiting"
    progress: dict[str, Step] = Field({}, description="Each activity so far, in the order that they began")
    notes: list[str] = Field([], description="What the user should know, such as skipped files")
    error: str | None = Field(None, description="The stage that failed, and why")
    result: Ref[Any] | None = Field(None, description="The `Run` artifact")
    metrics: dict[str, Any] | None = Field(None, description="What metrics.json would hold")

    @property
    def finished(self) -> bool:
        return self.state not in ("waiting", "running")


class Runs:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs

    def create(self, request: RunRequest) -> str:
        run = secrets.token_hex(6)
        self.blobs.put(f"runs/{run}/request.json", request.model_dump_json().encode())
        self.blobs.put(f"unfinished/{run}", b"")
        return run

    def unfinished(self) -> list[str]:
        return [name.removeprefix("unfinished/") for name in self.blobs.names("unfinished")]

    def request(self, run: str) -> RunRequest:
        if not re.fullmatch("[0-9a-f]{12}", run) or (data := self.blobs.get(f"runs/{run}/request.json")) is None:
            raise NotFoundError(f"There is no run {run!r:.40}. Use the id that `POST /v1/runs` returned.")
        return RunRequest.model_validate_json(data)

    def status(self, run: str) -> RunStatus:
        name, data = self.request(run).name, self.blobs.get(f"runs/{run}/status.json")
        status = RunStatus(id=run, name=name) if data is None else RunStatus.model_validate_json(data)
        if not status.finished and self.is_cancelled(run):
            status.state = "cancelled"
        return status

    def report(self, status: RunStatus) -> None:
        self.blobs.put(f"runs/{status.id}/status.json", status.model_dump_json().encode())

    def cancel(self, run: str) -> None:
        self.blobs.put(f"runs/{run}/cancelled", b"")

    def is_cancelled(self, run: str) -> bool:
        return self.blobs.has(f"runs/{run}/cancelled")

    def close(self, run: str) -> None:
        """Stop counting a run that has ended."""
        demand.withdraw(self.blobs, run)
        self.blobs.delete(f"unfinished/{run}")
