"""Hold out validation and test images where the data gives none."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from mcbm.errors import InputError
from mcbm.services.activation_extractor.intake.records import Entry
from mcbm.splits import Split


@dataclass(slots=True)
class _Block:
    """Images that stay on one side of a split: a group, or a single image that has none."""

    entries: list[Entry]
    counts: Counter[str]


def make_splits(entries: list[Entry], shares: Mapping[Split, float], seed: int) -> None:
    """Move training entries into each split, in the order given, aiming at its share of every class."""
    members = defaultdict(list)
    for entry in entries:
        if entry.split == "train":
            members[entry.group, "" if entry.group else entry.digest].append(entry)

    def rank(block: list[Entry]) -> bytes:
        return hashlib.sha256(f"{seed} {min(entry.digest for entry in block)}".encode()).digest()

    blocks = [_Block(block, Counter(entry.label for entry in block)) for block in sorted(members.values(), key=rank)]
    sizes = Counter(entry.label for entry in entries if entry.split == "train")
    for split, share in shares.items():
        targets = {label: max(1, round(share * size)) for label, size in sizes.items()}
        chosen = _choose(blocks, targets)
        if not chosen:
            things = "groups" if any(len(block.entries) > 1 for block in blocks) else "images"
            raise InputError(
                f"There are too few {things} to hold out a {split} set and still train on every class. "
                f"Add {things}: each class should have at least {len(shares) + 1}, and many more for a useful model."
            )
        for index in chosen:
            for entry in blocks[index].entries:
                entry.split = split
        blocks = [block for index, block in enumerate(blocks) if index not in chosen]


def _choose(blocks: list[_Block], targets: Mapping[str, int]) -> set[int]:
    """The indices of blocks that together come near the target count of each class, leaving some of every class."""
    available = Counter(entry.label for block in blocks for entry in block.entries)
    held: Counter[str] = Counter()
    chosen: set[int] = set()

    def take(index: int) -> None:
        counts = blocks[index].counts
        if index not in chosen and all(held[label] + count < available[label] for label, count in counts.items()):
            chosen.add(index)
            held.update(counts)

    for index, block in enumerate(blocks):
        # The change in Σ (held − target)² / target, under which a rare class counts as much as a common one.
        change = sum(n * (n + 2 * (held[label] - targets[label])) / targets[label] for label, n in block.counts.items())
        if change < 0:
            take(index)

    # A class whose groups all overshoot its target gives its smallest, unless that takes most of the training images.
    total = available.total()
    for index in sorted(range(len(blocks)), key=lambda index: len(blocks[index].entries)):
        block = blocks[index]
        if not all(held[label] for label in block.counts) and (
            not chosen or 2 * (held.total() + len(block.entries)) <= total
        ):
            take(index)
    return chosen
