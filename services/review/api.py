"""The Python entry point for reviewing, exported as `mcbm.review`."""

import builtins
import fcntl
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from mcbm.errors import BusyError, InputError, NotFoundError
from mcbm.progress import Logged, Progress
from mcbm.run_folder import History, RunFolder
from mcbm.services.orchestrator.publishing import publish, show
from mcbm.services.review import changes, edits
from mcbm.services.review.adding import add_table
from mcbm.services.review.draft import Draft
from mcbm.services.review.results import Change, Entry, Exported, Step, Summary
from mcbm.services.review.sheets import export_sheet, import_sheet


class Review:
    """Reads and edits a run's concepts. An edit retrains the model and makes it current, or raises and changes nothing.

    Concepts are given by name, in any letter case. A bare phrase stands for all the concepts that share it, and a name
    such as "black wing (3)" or "unnamed 17" for that one alone.
    """

    def __init__(self, folder: RunFolder, progress: Progress) -> None:
        folder.current()
        self._folder, self._progress = folder, progress

    def __repr__(self) -> str:
        return f"<Review of {self._folder.name!r}>"

    def list(self, dropped: bool = False) -> builtins.list[Entry]:
        """The model's concepts, those that most classes use first, and on request those that it does not have."""
        model, entries = self._folder.model(self._folder.current()), []
        for index, (card, weights) in enumerate(zip(model.concepts, model.head_weight.abs().T, strict=True)):
            order = weights.argsort(descending=True, stable=True)[: int(weights.count_nonzero())].tolist()
            shared = {name: value for name, value in card if name in Entry.model_fields}
            entries.append(Entry(**shared, concept_id=index, classes=[model.classes[label] for label in order]))
        entries.sort(key=lambda entry: (-len(entry.classes), entry.name))
        # A phrase whose own detector was dropped may live on in its units.
        shown = {card.phrase for card in model.concepts}
        reasons = {item.name: item.reason for item in reversed(model.dropped) if dropped and item.name not in shown}
        return entries + [Entry(name=name, phrase=name, kind="", dropped=reasons[name]) for name in reversed(reasons)]

    def rename(self, concept: str, name: str, *, same_meaning: bool = False) -> Change:
        """Rename a concept or name an unnamed one, if it passes its checks under the new name.

        A person's labels for the old name confirm the new one only with `same_meaning`.
        """
        return self._edit(lambda draft: edits.rename(draft, concept, name, same_meaning))

    def merge(self, *concepts: str, name: str | None = None, same_meaning: bool = False) -> Change:
        """Replace phrases with one that is present where any of them is. A `name` is checked as in `rename`."""
        return self._edit(lambda draft: edits.merge(draft, concepts, name, same_meaning))

    def ban(self, *concepts: str, backgrounds: bool = False) -> Change:
        """Remove concepts and their duplicates; with `backgrounds`, also all that look at the surroundings."""
        return self._edit(lambda draft: edits.ban(draft, concepts, backgrounds))

    def export_labels(self, folder: str | PathLike[str], *concepts: str, images: int = 20) -> Exported:
        """Write images and a sheet for a person to fill in, for the concepts named or else all that are in use.

        It asks about their phrases, and about the suggestions of those that are unnamed.
        """
        return export_sheet(self._draft(), Path(folder), concepts, images)

    def import_labels(self, sheet: str | PathLike[str]) -> Change:
        """Read a filled-in sheet. Its answers override the model's labels, and judge the concepts."""
        return self._edit(lambda draft: import_sheet(draft, Path(sheet)))

    def add(
        self, table: str | PathLike[str], *, columns: Sequence[str] = (), replace: bool = False, keep_weak: bool = False
    ) -> Change:
        """Add concepts from a CSV of true labels, with a `path` column and one column for each attribute.

        Args:
            columns: the columns to use. By default, all that can be concepts.
            replace: ban every concept that the table does not have.
            keep_weak: keep unnamed and weak, model-labelled concepts even where the table's can stand in for them.
        """
        wanted = [columns] if isinstance(columns, str) else columns
        return self._edit(lambda draft: add_table(draft, Path(table), wanted, replace, keep_weak))

    def undo(self, to: int | None = None) -> Change:
        """Take back the last edit, or go to any version in the history, which also redoes."""
        with self._turn() as (draft, history):
            version = history.versions[history.current]
            target = version.parent if to is None else to
            if target is None:
                raise InputError("There is no edit to undo: the model is as it was fitted.")
            if not 0 <= target < len(history.versions):
                raise NotFoundError(f"There is no version {target}. `mcbm concepts history` lists them.")
            show(history.model_copy(update={"current": target}), draft.store, self._folder)
            return self._change(draft, f"undo {version.change}" if to is None else f"go to version {to}")

    def history(self) -> builtins.list[Step]:
        """Every version, oldest first, undone ones included."""
        history = self._history()
        applied = {history.current, *(version.parent for version in history.lineage)}
        return [
            Step(
                version=number,
                edit=version.change,
                parent=version.parent,
                test_accuracy=version.accuracy,
                current=number == history.current,
                applied=number in applied,
            )
            for number, version in enumerate(history.versions)
        ]

    def _edit(self, apply: Callable[[Draft], str]) -> Change:
        with self._turn() as (draft, history):
            edit = apply(draft)
            run = draft.build()
            if self._history() != history:
                raise BusyError(f"{self._folder.path} was fitted again during this edit. Make the edit once more.")
            publish(run, draft.store, self._folder, edit)
            return self._change(draft, edit)

    @contextmanager
    def _turn(self) -> Iterator[tuple[Draft, History]]:
        """Edits wait for each other, so that each starts from the result of the last."""
        with (self._folder.path / ".editing").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                self._progress.note("Waiting for another edit of this run to finish.")
                fcntl.flock(lock, fcntl.LOCK_EX)
            history, draft = self._history(), self._draft()
            if self._folder.current() != draft.outcome.model:  # the last edit was cut short while it was published
                show(history, draft.store, self._folder)
            yield draft, history

    def _draft(self) -> Draft:
        return Draft(*self._folder.open_run(), self._progress)

    def _history(self) -> History:
        if (history := self._folder.history()) is None:
            raise NotFoundError(f"{self._folder.path} has no history.json. Run its `mcbm fit` command again.")
        return history

    def _change(self, start: Draft, edit: str) -> Change:
        store, run = self._folder.open_run()
        outcome = store.load(run.outcome)
        model, layer = store.load(outcome.model), store.load(run.layer)
        return Change(
            edit=edit,
            version=self._history().current,
            before=Summary.of(start.outcome, start.model),
            after=Summary.of(outcome, model),
            gained=changes.gained(start.layer, layer),
            lost=changes.lost(start.layer, layer),
            notes=start.notes,
        )


def review(run: str | PathLike[str], *, progress: Progress | None = None) -> Review:
    """Open a run folder to list, rename, merge, ban, label or add concepts."""
    return Review(RunFolder(Path(run)), progress or Logged())
