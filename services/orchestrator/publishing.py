"""From a finished run in the store to the files of a run folder."""

import os
from pathlib import Path
from typing import Any

from mcbm.artifacts.run import Run
from mcbm.progress import Progress
from mcbm.run_folder import History, RunFolder, Version
from mcbm.services.report import REPORT, write_report
from mcbm.services.report.metrics import run_metrics
from mcbm.store import FolderBlobs, Ref, Store


def publish(
    ref: Ref[Run], store: Store, folder: RunFolder, edit: str | None = None, progress: Progress | None = None
) -> dict[str, Any]:
    """Make a run the folder's current version, and return its metrics.

    Without an `edit` it is a fit. Repeating the fit that the current version grew from keeps the edits made since.
    """
    history = folder.history()
    versions = history.versions if history else []
    if history and edit is None and history.lineage[0].run == ref:
        current = history.current
    else:
        accuracy = store.load(store.load(ref).outcome).metrics["model"]["accuracy"]
        if progress and history and edit is None and (edits := history.lineage[1:]):
            progress.note(
                f"This is a new fit, so it lacks your edits: {'; '.join(version.change for version in edits)}. "
                f"Make them again, or go back with `mcbm concepts undo RUN --to {history.current}`."
            )
        parent = history.current if history and edit else None
        current = len(versions)
        versions = [*versions, Version(run=ref, change=edit or "fit", parent=parent, accuracy=accuracy)]
    local = isinstance(store.blobs, FolderBlobs) and os.path.relpath(store.blobs.root.resolve(), folder.path.resolve())
    return show(History(store=local or None, versions=versions, current=current), store, folder)


def show(history: History, store: Store, folder: RunFolder, *, force: bool = False) -> dict[str, Any]:
    """Write the files of the history's current version, and return its metrics. `force` renews an up-to-date report."""
    run = store.load(history.versions[history.current].run)
    outcome = store.load(run.outcome)
    model, gallery = store.load(outcome.model), store.load(outcome.gallery)
    metrics = run_metrics(run, model, store, [version.change for version in history.lineage[1:]])
    folder.record(history)  # first, so that an interrupted edit is finished by the next command and not lost
    folder.publish(model, gallery, metrics)
    write_report(folder, run, model, gallery, metrics, store, force=force)
    return metrics


def rewrite_report(folder: RunFolder) -> Path:
    store, _ = folder.open_run()
    if history := folder.history():
        show(history, store, folder, force=True)
    return folder.path / REPORT
