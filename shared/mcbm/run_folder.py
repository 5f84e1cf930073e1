"""The folder that `fit` fills.

RUN/
  .mcbm          marks the folder as a run
  metrics.json
  report.html
  history.json   each version of the run, and where its store is
  model/         the model alone: no training image, and nothing else is needed to serve it
  examples/      a few training images of each concept
  store/         every stage's results, thumbnails included, unless the `store` setting puts them elsewhere
"""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from mcbm.artifacts.model import Gallery, Model
from mcbm.artifacts.run import Run
from mcbm.errors import InputError, NotFoundError
from mcbm.images.decode import is_litter
from mcbm.store import FolderBlobs, Ref, Store

_MARK = ".mcbm"
_CURRENT = "current"


class Version(BaseModel, frozen=True):
    run: Ref[Run]
    change: str  # "fit", or the reviewer's edit
    parent: int | None  # the version that it was made from
    accuracy: float


class History(BaseModel, frozen=True):
    """Versions are only ever added, so that undoing loses nothing."""

    format: Literal[1] = 1
    store: str | None  # relative to the run folder; None where the run was fitted on a server
    versions: list[Version]
    current: int

    @property
    def lineage(self) -> list[Version]:
        """From the fit to the current version."""
        line = [self.versions[self.current]]
        while line[0].parent is not None:
            line.insert(0, self.versions[line[0].parent])
        return line


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.files = FolderBlobs(path)
        self._models = Store(FolderBlobs(path / "model"))
        self._galleries = Store(FolderBlobs(path / "examples"))

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def check_free(self) -> None:
        """Refuse a folder that holds anything but a run, since `fit` would write among the user's files."""
        if self.path.is_dir() and not self.files.has(_MARK):
            if found := sorted(entry.name for entry in self.path.iterdir() if not is_litter(entry.name)):
                raise InputError(f"{self.path} holds {found[0]} and is not a run. Pass a new or empty folder to --out.")
        elif self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Pass a new or empty folder to --out.")

    def claim(self) -> None:
        self.check_free()
        self.files.put(_MARK, b"This folder is an mcbm run.\n")

    def publish(self, model: Model, gallery: Gallery, metrics: dict[str, Any]) -> None:
        """Make `model` the current one. A reader sees the old model or the new, whole; the old one's files stay."""
        ref = self._models.save(model)
        self._galleries.link(ref.digest, self._galleries.save(gallery))
        self.files.put("metrics.json", json.dumps(metrics, indent=2, allow_nan=False).encode() + b"\n")
        self._models.link(_CURRENT, ref)

    def current(self) -> Ref[Model]:
        if (ref := self._models.find(_CURRENT)) is not None:
            return ref
        if self.files.has(_MARK):
            raise NotFoundError(f"The run in {self.path} has no model yet. Run its `mcbm fit` command again to finish.")
        raise NotFoundError(f"{self.path} is not a run. Pass the folder that was given to `mcbm fit --out`.")

    def model(self, ref: Ref[Model]) -> Model:
        return self._models.load(ref)

    def gallery(self, model: Ref[Model]) -> Gallery:
        ref: Ref[Gallery] | None = self._galleries.find(model.digest)
        if ref is None:
            raise NotFoundError(f"{self.path} has no example images. Copy `examples` from the run that made the model.")
        return self._galleries.load(ref)

    def history(self) -> History | None:
        data = self.files.get("history.json")
        try:
            return None if data is None else History.model_validate_json(data)
        except ValidationError:
            raise InputError(f"{self.path / 'history.json'} is damaged, or is from a newer mcbm.") from None

    def record(self, history: History) -> None:
        self.files.put("history.json", history.model_dump_json(indent=1).encode())

    def open_run(self) -> tuple[Store, Run]:
        """The current version with everything that went into it, which reviewing needs and serving does not."""
        self.current()
        history = self.history()
        if history is None or history.store is None or not (root := self.path / history.store).is_dir():
            raise NotFoundError(
                f"{self.path} has a model, but not the stage results behind it: it was fitted on a server, or its "
                "store has gone. Run `mcbm fit` on this machine to get them."
            )
        store = Store(FolderBlobs(root))
        return store, store.load(history.versions[history.current].run)


def check_outside(data: Path, *folders: Path) -> None:
    for folder in folders:
        if folder.resolve().is_relative_to(data.resolve()):
            raise InputError(f"{folder} is inside {data}, where it would pass for a class. Choose another folder.")
