"""The Python entry point for training, exported as `mcbm.fit`."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch

from mcbm.progress import Logged, Progress
from mcbm.services.inference.predictor import Predictor, load
from mcbm.services.orchestrator.fit import fit_folder
from mcbm.settings.files import fit_settings


def fit(
    data: str | PathLike[str],
    *,
    out: str | PathLike[str],
    model: str | PathLike[str] | torch.nn.Module | None = None,
    transform: object | None = None,
    config: str | PathLike[str] | None = None,
    progress: Progress | None = None,
    server: str | None = None,
    llm: str | dict[str, Any] | None = None,
    **settings: Any,
) -> Predictor:
    """Turn a classifier into a concept model, as `mcbm fit` does.

    Args:
        data: a folder of class folders, or a CSV with the columns `path` and `label`.
        out: the run folder. Calling again with the same one does only what is missing.
        model: a timm, Hugging Face or torchvision name, a local folder, or a module.
        transform: the torchvision transform that a module expects.
        config: a settings file.
        progress: is told how the run goes. By default, notes are logged as warnings.
        server: the address of a stack or cluster to train on. `data` may then be `s3://bucket/folder`.
        llm: a multimodal model to send images to, or its settings: `{"model": ..., "url": ..., "budget": ...}`.
        settings: any setting by name, such as `weights="best.pt"`, `ncc=5` or `sae={"active_units": 20}`.
    """
    module = model if isinstance(model, torch.nn.Module) else None
    name = None if model is None or module is not None else str(model)
    section = {"model": llm} if isinstance(llm, str) else llm
    chosen = fit_settings(Path(config) if config else None, settings | {"model": name, "llm": section})
    if server is None:
        fit_folder(Path(data), Path(out), chosen, progress or Logged(), module, transform)
    else:
        from mcbm.services.orchestrator.runs.client import fit_on_server

        fit_on_server(server, Path(data), Path(out), chosen, progress or Logged(), module, transform)
    return load(out)
