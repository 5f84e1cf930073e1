"""Keep each image once, and keep what a model has seen out of the splits that judge it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Sequence

from mcbm.services.activation_extractor.intake.records import Duplicate, Entry
from mcbm.splits import SPLITS


def remove_duplicates(entries: list[Entry]) -> tuple[list[Entry], list[Duplicate]]:
    """The readable entries that can be used, one per digest, and an account of the rest.

    Groups that share an image are merged under one name. An image or a group that spans splits stays only in the
    earliest: train, then validation, then test.
    """
    copies: dict[str, list[Entry]] = defaultdict(list)
    for entry in sorted(entries, key=lambda entry: (SPLITS.index(entry.split), entry.name)):
        if entry.digest:
            copies[entry.digest].append(entry)
    # One image under several labels is a blank frame or a placeholder, which says nothing about whose it is.
    _merge_groups(entries, (same for same in copies.values() if len({entry.label for entry in same}) == 1))

    # Files that are dropped here still count, since the user's model may have been trained on them.
    earliest: dict[str, int] = {}
    for entry in entries:
        earliest[entry.group] = min(SPLITS.index(entry.split), earliest.get(entry.group, len(SPLITS)))

    def leaks(entry: Entry) -> bool:
        return bool(entry.group) and SPLITS.index(entry.split) > earliest[entry.group]

    unique, report = [], []
    for same in copies.values():
        first, paths, labels = same[0], _names(same), sorted({entry.label for entry in same})
        if len(labels) > 1:
            action = f"Left out: the same image is labelled {' and '.join(labels)}."
            report.append(Duplicate("conflicting labels", paths, (), action))
            continue
        unique.append(first)
        if len(same) == 1 or leaks(first):
            continue
        if same[-1].split == first.split:
            report.append(Duplicate("copies", paths, paths[:1], "Used once."))
        else:
            report.append(Duplicate("across splits", paths, paths[:1], f"Kept only in {first.split}."))

    members: dict[str, list[Entry]] = {entry.group: [] for entry in unique if leaks(entry)}
    for entry in unique:
        if entry.group in members:
            members[entry.group].append(entry)
    for group, found in members.items():
        paths = _names(copy for entry in found for copy in copies[entry.digest])
        kept = _names(entry for entry in found if not leaks(entry))
        action = f"Group {group!r} is kept only in {SPLITS[earliest[group]]}."
        report.append(Duplicate("group across splits", paths, kept, action))
    return [entry for entry in unique if not leaks(entry)], report


def earlier_twins(thumbnails: Iterable[bytes], splits: Sequence[int]) -> dict[int, int]:
    """For each image that an earlier split has too, the row of that twin. `splits` index into SPLITS.

    Thumbnails are encoded afresh from the pixels, so they are equal where files differ only in metadata or format.
    """
    keys = [hashlib.sha256(thumbnail).digest() for thumbnail in thumbnails]
    first: dict[bytes, int] = {}
    for row in sorted(range(len(keys)), key=splits.__getitem__):
        first.setdefault(keys[row], row)
    return {row: first[key] for row, key in enumerate(keys) if splits[first[key]] < splits[row]}


def _names(entries: Iterable[Entry]) -> tuple[str, ...]:
    return tuple(entry.name for entry in entries)


def _merge_groups(entries: list[Entry], copies: Iterable[list[Entry]]) -> None:
    parent = {entry.group: entry.group for entry in entries}

    def root(group: str) -> str:
        while parent[group] != group:
            parent[group] = parent[parent[group]]
            group = parent[group]
        return group

    for same in copies:
        if roots := {root(entry.group) for entry in same if entry.group}:
            merged = min(roots)
            parent.update(dict.fromkeys(roots, merged))
            for entry in same:
                entry.group = merged
    for entry in entries:
        entry.group = root(entry.group)
