"""Where a server's models come from."""

from collections.abc import Iterable
from pathlib import Path
from typing import Protocol

from mcbm.artifacts.model import Gallery, Model
from mcbm.errors import InputError, NotFoundError
from mcbm.run_folder import RunFolder
from mcbm.services.inference.predictor import Predictor, open_model
from mcbm.services.inference.reading import as_text
from mcbm.store import Ref, Store


class ModelSource(Protocol):
    required: bool
    """Whether a model that cannot be loaded at the start stops the server."""

    def names(self) -> list[str]: ...

    def current(self, name: str) -> Ref[Model]:
        """This is polled, so it must be cheap."""

    def load(self, name: str, ref: Ref[Model]) -> Predictor: ...


class RunSource:
    """Run folders, each named after its folder."""

    required = True

    def __init__(self, paths: Iterable[Path]) -> None:
        self._folders: dict[str, RunFolder] = {}
        for folder in map(RunFolder, paths):
            other = self._folders.setdefault(as_text(folder.name), folder)
            if other.path.resolve() != folder.path.resolve():
                raise InputError(f"{other.path} and {folder.path} would both be served as {folder.name}. Rename one.")

    def names(self) -> list[str]:
        return list(self._folders)

    def current(self, name: str) -> Ref[Model]:
        return self._folders[name].current()

    def load(self, name: str, ref: Ref[Model]) -> Predictor:
        return open_model(self._folders[name], ref, name)


class StoreSource:
    """A store's `models/NAME` links. A model's examples are linked at `galleries/DIGEST`."""

    required = False

    def __init__(self, store: Store) -> None:
        self._store = store

    def names(self) -> list[str]:
        return [name.removeprefix("models/").removesuffix(".json") for name in self._store.blobs.names("models")]

    def current(self, name: str) -> Ref[Model]:
        ref = self._store.find(f"models/{name}")
        if ref is None or ref.kind != Model.__name__:
            raise NotFoundError(f"models/{name} in the store does not point at a model.")
        return ref

    def load(self, name: str, ref: Ref[Model]) -> Predictor:
        def gallery() -> Gallery:
            found: Ref[Gallery] | None = self._store.find(f"galleries/{ref.digest}")
            if found is None:
                raise NotFoundError(f"The store has no example images for {name}.")
            return self._store.load(found)

        return Predictor(self._store.load(ref), name, ref, gallery)
