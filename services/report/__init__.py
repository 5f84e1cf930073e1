"""report.html: one file from which a reviewer can judge a run."""

import hashlib
import json
from importlib.metadata import version
from typing import Any

from mcbm.artifacts.model import Gallery, Model
from mcbm.artifacts.run import Run
from mcbm.run_folder import RunFolder
from mcbm.store import Store

REPORT = "report.html"


def write_report(
    folder: RunFolder, run: Run, model: Model, gallery: Gallery, metrics: dict[str, Any], store: Store, *, force: bool
) -> None:
    """The page carries a digest of what it was made from, so one that is up to date is left alone."""
    sources = [version("mcbm"), folder.name, run.outcome.digest, run.dataset.digest, metrics]
    key = hashlib.sha256(json.dumps(sources, sort_keys=True).encode()).hexdigest()
    if not force and key.encode() in (folder.files.get(REPORT) or b""):
        return
    from mcbm.services.report.page import render

    folder.files.put(REPORT, render(folder.name, key, run, model, gallery, metrics, store).encode())
