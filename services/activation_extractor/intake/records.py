"""What the intake finds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from mcbm.splits import Split


@dataclass(frozen=True, slots=True)
class Photo:
    path: Path
    name: str
    """The POSIX path relative to DATA, for display."""
    digest: str
    """The SHA-256 of the file, in hex."""
    label: int
    split: Split


@dataclass(frozen=True, slots=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True, slots=True)
class Duplicate:
    """Files that are identical, or of one group that spans given splits, and what was done about them."""

    kind: Literal["copies", "conflicting labels", "across splits", "group across splits"]
    paths: tuple[str, ...]
    kept: tuple[str, ...]
    action: str


@dataclass(frozen=True)
class Catalog:
    classes: list[str]
    """Trimmed and NFC-normalised, in the order in which torchvision's ImageFolder numbers them."""
    photos: list[Photo]
    """In order of digest, which moving or renaming the files does not change. Each digest appears once."""
    skipped: list[Skipped]
    duplicates: list[Duplicate]
    made_splits: tuple[Split, ...]
    """The splits that were held out of the training images because the data gave none."""


@dataclass(slots=True)
class Entry:
    """An image as the folder or the CSV gives it. Later steps fill in its digest and settle the rest."""

    path: Path
    name: str
    label: str
    split: Split = "train"
    group: str = ""
    digest: str = ""


@dataclass
class Listing:
    entries: list[Entry] = field(default_factory=list)
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def some(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
