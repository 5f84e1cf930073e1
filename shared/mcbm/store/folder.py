"""A local folder as a back end."""

import os
import uuid
from pathlib import Path

from mcbm.errors import UnavailableError
from mcbm.store.blobs import check_name


class FolderBlobs:
    def __init__(self, root: Path) -> None:
        self.root = root

    def __str__(self) -> str:
        return str(self.root)

    def get(self, name: str) -> bytes | None:
        try:
            return self._path(name).read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return None

    def put(self, name: str, data: bytes) -> None:
        path = self._path(name)
        draft = path.with_name(f".{uuid.uuid4().hex}.part")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())  # or a power cut could leave a whole name over half the bytes
            draft.replace(path)
        except OSError as error:
            if draft.exists():
                draft.unlink()
            raise UnavailableError(
                f"Cannot write to {self.root}: {error.strerror}. Finished work is kept, so fix that and run the "
                "same command again."
            ) from error

    def has(self, name: str) -> bool:
        return self._path(name).is_file()

    def names(self, folder: str) -> list[str]:
        files = (path for path in self._path(folder).rglob("[!.]*") if path.is_file())
        return sorted(path.relative_to(self.root).as_posix() for path in files)

    def delete(self, name: str) -> None:
        self._path(name).unlink(missing_ok=True)

    def _path(self, name: str) -> Path:
        return self.root / check_name(name)
