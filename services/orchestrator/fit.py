"""A whole run on this machine: from the user's files to a run folder."""

import uuid
from pathlib import Path
from typing import Any

import torch

from mcbm.artifacts.data import Dataset
from mcbm.context import Context
from mcbm.llm.endpoint import Endpoint
from mcbm.progress import Progress
from mcbm.run_folder import RunFolder, check_outside
from mcbm.services.activation_extractor.preparation import LocalPhotos, prepare
from mcbm.services.orchestrator.llm.dry_run import Forecast, forecast
from mcbm.services.orchestrator.pipeline import run_pipeline
from mcbm.services.orchestrator.publishing import publish
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.run import FitSettings
from mcbm.store import FolderBlobs, Ref, Store

_ACCOUNT = "llm-account"


def fit_folder(
    data: Path,
    out: Path,
    settings: FitSettings,
    progress: Progress,
    module: torch.nn.Module | None = None,
    transform: object | None = None,
) -> dict[str, Any]:
    """Fit a model into the run folder `out`, doing only what is not stored yet. Returns its metrics."""
    endpoint = Endpoint.for_user(settings.llm.url) if settings.llm.model else None
    source, runner = _start(data, out, settings, progress, endpoint, module, transform)
    run = run_pipeline(source, settings.for_run(), runner, _account(out) if endpoint else None)
    return publish(run, runner.store, RunFolder(out), progress=progress)


def forecast_folder(data: Path, out: Path, settings: FitSettings, progress: Progress) -> Forecast:
    """What `fit_folder` would ask of the LLM. The stages get no endpoint, so nothing can be sent."""
    source, runner = _start(data, out, settings, progress, None)
    return forecast(source, settings.for_run(), runner, _account(out))


def _account(out: Path) -> str:
    """The budget belongs to the run folder, even where its store is shared."""
    files = RunFolder(out).files
    if not files.has(_ACCOUNT):
        files.put(_ACCOUNT, uuid.uuid4().hex.encode())
    return (files.get(_ACCOUNT) or b"").decode().strip()


def _start(
    data: Path,
    out: Path,
    settings: FitSettings,
    progress: Progress,
    endpoint: Endpoint | None,
    module: torch.nn.Module | None = None,
    transform: object | None = None,
) -> tuple[Ref[Dataset], Embedded]:
    folder, root = RunFolder(out), settings.store or out / "store"
    folder.check_free()
    check_outside(data, out, root)
    prepared = prepare(data, settings, progress, module, transform)
    folder.claim()
    store = Store(FolderBlobs(root))
    context = Context(store, progress, photos=LocalPhotos(prepared.catalog.photos), llm=endpoint)
    return prepared.save(store), Embedded(context)
