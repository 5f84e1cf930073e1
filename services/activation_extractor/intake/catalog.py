"""The intake, step by step: list, read, remove duplicates, split."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from mcbm.errors import InputError, NotFoundError
from mcbm.images import decode
from mcbm.progress import Progress
from mcbm.services.activation_extractor.intake.duplicates import remove_duplicates
from mcbm.services.activation_extractor.intake.files import check_damage, read_files
from mcbm.services.activation_extractor.intake.folders import list_folder
from mcbm.services.activation_extractor.intake.names import settle_classes
from mcbm.services.activation_extractor.intake.records import (
    Catalog,
    Duplicate,
    Entry,
    Listing,
    Photo,
    Skipped,
    counted,
    some,
)
from mcbm.services.activation_extractor.intake.splits import make_splits
from mcbm.services.activation_extractor.intake.table import list_table
from mcbm.splits import SPLITS, Split

_FEW_IMAGES = 5
_DUPLICATE_NOTES = {
    "copies": "Left out {count} that repeated another",
    "conflicting labels": "Left out {count} because identical files have different labels",
    "across splits": "Kept {count} out of validation and test because an earlier split has an identical file",
    "group across splits": "Kept {count} out of validation and test because an earlier split has the same group",
}


def read_catalog(data: Path, *, seed: int, validation: float = 0.1, test: float = 0.2, progress: Progress) -> Catalog:
    """Check a folder of class folders, or a CSV, and give every usable image a class and a split.

    `validation` and `test` are the shares of the training images to hold out where the data lacks that split.
    """
    if not (validation > 0 and test > 0 and validation + test < 1):
        raise InputError(f"The validation ({validation}) and test ({test}) shares must be above 0 and sum to under 1.")
    listing = _list(data)
    classes = settle_classes(listing.entries)
    _check_classes(data, listing.entries, listing.entries, "Add some, or remove the class from the other splits.")

    damaged = read_files(listing.entries, progress)
    check_damage(damaged, len(listing.entries))
    entries, duplicates = remove_duplicates(listing.entries)
    for note in (*listing.notes, *_skipped_notes(damaged), *_skipped_notes(listing.skipped)):
        progress.note(note)
    for note in _duplicate_notes(duplicates):
        progress.note(note)
    advice = "Its files are all unreadable, or identical to files of another class. Replace them, or remove the class."
    _check_classes(data, listing.entries, entries, advice)

    given = {entry.split for entry in entries}
    shares: dict[Split, float] = {"test": test, "validation": validation}
    shares = {split: share for split, share in shares.items() if split not in given}
    make_splits(entries, shares, seed)

    labels = {name: index for index, name in enumerate(classes)}
    entries.sort(key=lambda entry: entry.digest)
    catalog = Catalog(
        classes=classes,
        photos=[Photo(entry.path, entry.name, entry.digest, labels[entry.label], entry.split) for entry in entries],
        skipped=sorted(listing.skipped + damaged, key=lambda file: file.path),
        duplicates=duplicates,
        made_splits=tuple(split for split in SPLITS if split in shares),
    )
    for note in _split_notes(catalog):
        progress.note(note)
    return catalog


def _list(data: Path) -> Listing:
    try:
        data.stat()
    except FileNotFoundError as error:
        raise NotFoundError(f"{data} does not exist. Pass a folder of class folders, or a CSV.") from error
    except OSError as error:
        raise InputError(f"Cannot read {data}: {error.strerror}. Pass a folder of class folders, or a CSV.") from error
    if data.is_dir():
        return list_folder(data.absolute())
    if data.suffix.lower() in decode.SUFFIXES | {".zip", ".tar", ".gz", ".tgz", ".7z", ".rar"}:
        raise InputError(f"{data} is neither a folder nor a CSV. Pass a folder of class folders, unpacked, or a CSV.")
    return list_table(data)


def _check_classes(data: Path, listed: list[Entry], usable: list[Entry], advice: str) -> None:
    classes = {entry.label for entry in listed}
    if len(classes) == 1:
        raise InputError(f"{data} has only one class, {min(classes)!r}. A classifier needs images of at least two.")
    if untrained := classes - {entry.label for entry in usable if entry.split == "train"}:
        raise InputError(
            f"{data} has no training image of {some([repr(name) for name in sorted(untrained)])}. {advice}"
        )


def _skipped_notes(skipped: list[Skipped]) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for file in skipped:
        by_reason.setdefault(file.reason, []).append(file.path)
    reasons = list(by_reason.items())
    for reason, paths in reasons[:10]:
        yield f"Skipped {some(paths)}: {reason}"
    if rest := sum(len(paths) for _, paths in reasons[10:]):
        yield f"Skipped {counted(rest, 'other file')}; `mcbm check` lists them all."


def _duplicate_notes(duplicates: list[Duplicate]) -> Iterator[str]:
    for kind, note in _DUPLICATE_NOTES.items():
        dropped: list[str] = []
        for duplicate in duplicates:
            if duplicate.kind == kind:
                dropped += (Counter(duplicate.paths) - Counter(duplicate.kept)).elements()
        if dropped:
            yield f"{note.format(count=counted(len(dropped), 'image'))}: {some(dropped)}."


def _split_notes(catalog: Catalog) -> Iterator[str]:
    sizes = Counter(photo.split for photo in catalog.photos)
    if catalog.made_splits:
        made = " and ".join(f"{counted(sizes[split], 'image')} for {split}" for split in catalog.made_splits)
        yield f"Held out {made}, leaving {sizes['train']:,} for training."
    counts = Counter((photo.label, photo.split) for photo in catalog.photos)
    if few := [name for label, name in enumerate(catalog.classes) if counts[label, "train"] < _FEW_IMAGES]:
        yield f"Fewer than {_FEW_IMAGES} training images are left for {some(few)}; expect poor results there."
    if untested := [name for label, name in enumerate(catalog.classes) if not counts[label, "test"]]:
        yield f"There is no test image of {some(untested)}, so the test figures do not cover every class."
