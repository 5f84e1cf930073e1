"""The runs API."""

import asyncio
import contextlib
import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import Gauge
from pydantic import ValidationError

from mcbm.errors import BusyError, ForbiddenError, InputError, McbmError, NotFoundError, TooLargeError
from mcbm.images.stored import StoredPhotos
from mcbm.services.orchestrator.runs import demand
from mcbm.services.orchestrator.runs.launchers import Jobs, Processes
from mcbm.services.orchestrator.runs.records import Runs, RunStatus
from mcbm.services.orchestrator.runs.request import MAX_UPLOAD_BYTES, OBJECT, RunRequest
from mcbm.services.orchestrator.runs.supervisor import Supervisor
from mcbm.serving.access import Access
from mcbm.serving.http import create_app, http_server, problems
from mcbm.serving.logs import log
from mcbm.serving.shutdown import stop_signal
from mcbm.settings.service import STAGE_SERVICES, OrchestratorSettings, S3Settings
from mcbm.store import Blobs
from mcbm.store.s3 import S3Blobs

_MAX_REQUEST_BYTES = 2**20
_TICK_S = 1
# Only what is named after its own contents, so no caller can change what a name means, or pass off a task as done.
_CONTENT = re.compile(rf"{OBJECT}|photos/[0-9a-f]{{64}}\.(json|safetensors)")
_DEMAND = Gauge("mcbm_demand", "Tasks that wait for or run on a service", ["service"])


def runs_app(supervisor: Supervisor, access: Access, tasks: Mapping[str, int], ready: Callable[[], bool]) -> FastAPI:
    """`tasks` is the current demand, which the caller keeps up to date."""
    blobs = supervisor.runs.blobs
    app = create_app(
        "mcbm runs",
        access,
        description="Start, follow and cancel training runs.",
        ready=ready,
        public=["/metrics", "/v1/demand"],
        max_body_bytes=MAX_UPLOAD_BYTES,
    )

    schema = {"requestBody": {"required": True, "content": {"application/json": {"schema": _request_schema()}}}}
    refusals = problems(InputError, ForbiddenError, NotFoundError, BusyError, McbmError)

    @app.post("/v1/runs", status_code=202, tags=["runs"], responses=refusals, openapi_extra=schema)
    async def start_run(request: Request) -> RunStatus:
        """Start a run. While it lasts, the same request gets the same run."""
        return await asyncio.to_thread(supervisor.start, await _read(request))

    @app.post("/v1/runs/check", status_code=204, tags=["runs"], responses=refusals, openapi_extra=schema)
    async def check_run(request: Request) -> None:
        """Refuse what `POST /v1/runs` would refuse, and start nothing. The images may be left out."""
        supervisor.check(await _read(request))

    @app.get("/v1/runs", tags=["runs"])
    def list_runs() -> list[RunStatus]:
        """The unfinished runs."""
        return [supervisor.runs.status(run) for run in supervisor.runs.unfinished()]

    @app.get("/v1/runs/{id}", tags=["runs"], responses=problems(NotFoundError))
    def follow_run(id: str) -> RunStatus:
        return supervisor.runs.status(id)

    @app.delete("/v1/runs/{id}", tags=["runs"], responses=problems(NotFoundError))
    def cancel_run(id: str) -> RunStatus:
        """Finished work stays in the store, so the same request later carries on from there."""
        return supervisor.cancel(id)

    @app.get("/v1/demand", tags=["operations"])
    async def current_demand() -> dict[str, int]:
        """How many tasks wait for or run on each service."""
        return dict(tasks)

    @app.head("/v1/store/{name:path}", tags=["store"], responses=problems(NotFoundError, ForbiddenError))
    def has_file(name: str) -> Response:
        return Response(status_code=200 if blobs.has(_allowed(name)) else 404)

    @app.get("/v1/store/{name:path}", tags=["store"], responses=problems(NotFoundError, ForbiddenError))
    def get_file(name: str) -> Response:
        if (data := blobs.get(_allowed(name))) is None:
            raise NotFoundError(f"The store holds no {name}.")
        return Response(data, media_type="application/octet-stream")

    @app.put("/v1/store/{name:path}", status_code=204, tags=["store"], responses=problems(InputError, ForbiddenError))
    async def put_file(name: str, request: Request) -> None:
        """Upload a file as `objects/SHA256.SUFFIX`."""
        await asyncio.to_thread(_store, blobs, _allowed(name), await request.body())

    return app


async def _read(request: Request) -> RunRequest:
    """Not left to FastAPI, since the application's own limit is that of an upload."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > _MAX_REQUEST_BYTES:
            raise TooLargeError("A run's request may be 1 MB at most. Name files by address; do not send them.")
    try:
        return RunRequest.model_validate_json(body)
    except ValidationError as error:
        raise RequestValidationError([fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()]) from None


def _request_schema() -> dict[str, Any]:
    schema = RunRequest.model_json_schema()
    [schema["properties"]["dataset"]["anyOf"][0]] = schema.pop("$defs").values()
    return schema


def _allowed(name: str) -> str:
    if not _CONTENT.fullmatch(name):
        raise ForbiddenError("Only files named after their contents pass through here, such as objects/SHA256.bin.")
    return name


def _store(blobs: Blobs, name: str, data: bytes) -> None:
    if name.startswith("photos/"):
        StoredPhotos(blobs).check(name, data)
    elif not name.startswith(f"objects/{hashlib.sha256(data).hexdigest()}."):
        raise InputError(f"The upload does not have the SHA-256 that {name} names. Send it again.")
    blobs.put(name, data)


async def serve_runs(server: OrchestratorSettings, s3: S3Settings) -> None:
    """Serve until SIGTERM. Runs that are child processes end with this one, and the next picks them up."""
    stop, blobs = stop_signal(), S3Blobs(s3, patience=3)
    supervisor = Supervisor(Runs(blobs), Jobs(server.job_template) if server.job_template else Processes(), server)
    tasks, has_bucket = dict.fromkeys(STAGE_SERVICES, 0), False

    def tick() -> None:
        nonlocal has_bucket
        if not has_bucket:
            blobs.create()
            has_bucket = True
        tasks.update(demand.total(blobs))
        for service, count in tasks.items():
            _DEMAND.labels(service).set(count)
        supervisor.tend_all()

    app = runs_app(supervisor, server.access, tasks, ready=lambda: has_bucket and not stop.is_set())
    async with http_server(app, server.access, server.port, drain_s=round(server.drain_seconds)) as port:
        log.info("serving", service="orchestrator", port=port)
        while not stop.is_set():
            try:
                await asyncio.to_thread(tick)
            except Exception as error:  # runs that need no tending must still be followed and cancelled
                log.warning("runs not tended", cause=str(error), exc_info=not isinstance(error, McbmError))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), _TICK_S)
