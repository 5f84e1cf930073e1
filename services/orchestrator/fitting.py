"""A whole run on this machine: from the user's files to a run folder."""

from pathlib import Path
from typing import Any

import torch

from mcbm.context import Context
from mcbm.errors import InputError
from mcbm.progress import Progress
from mcbm.run_folder import RunFolder
from mcbm.services.activation_extractor.preparation import LocalPhotos, prepare
from mcbm.services.orchestrator.pipeline import run_pipeline
from mcbm.services.orchestrator.publishing import publish
from mcbm.services.orchestrator.runner import Embedded
from mcbm.settings import FitSettings
from mcbm.store import FolderBlobs, Store


def fit_folder(
    data: Path,
    out: Path,
    settings: FitSettings,
    progress: Progress,
    module: torch.nn.Module | None = None,
    transform: object | None = None,
) -> dict[str, Any]:
    """Fit a model into the run folder `out`, doing only what is not stored yet. Returns its metrics."""
    folder, root = RunFolder(out), settings.store or out / "store"
    folder.check_free()
    for written in (out, root):
        if written.resolve().is_relative_to(data.resolve()):
            raise InputError(f"{written} is inside {data}, where it would pass for a class. Choose another folder.")
    prepared = prepare(data, settings, progress, module, transform)
    folder.claim()
    store = Store(FolderBlobs(root))
    runner = Embedded(Context(store, progress, photos=LocalPhotos(prepared.catalog.photos)))
    return publish(run_pipeline(prepared.save(store), settings.for_run(), runner), store, folder)
