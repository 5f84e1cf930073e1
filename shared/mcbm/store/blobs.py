"""What the store needs from a back end."""

from typing import Protocol

from mcbm.errors import InputError


class Blobs(Protocol):
    """Named bytes. Names are relative paths with forward slashes."""

    def get(self, name: str) -> bytes | None:
        """The bytes under `name`, or None if there are none."""

    def put(self, name: str, data: bytes) -> None:
        """Write `data` so that a reader sees all of it or none, even if this process is killed."""

    def has(self, name: str) -> bool: ...

    def names(self, folder: str) -> list[str]:
        """Every name below `folder`, sorted."""

    def delete(self, name: str) -> None:
        """Remove `name`, if it exists."""


def check_name(name: str) -> str:
    if name.startswith("/") or ".." in name.split("/"):
        raise InputError(f"{name!r} is not a name inside the store.")
    return name
