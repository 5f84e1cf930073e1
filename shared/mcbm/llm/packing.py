"""Which tiles go into which grid, and which concepts each grid is asked about."""

import math
import random
from collections import defaultdict
from typing import NamedTuple

from mcbm.artifacts.labels import Questions
from mcbm.llm.settings import GridSettings

CONCEPTS_PER_SHARD = 8


class Page(NamedTuple):
    concepts: list[int]
    rows: list[int]


def pack(questions: Questions, settings: GridSettings, seed: int) -> list[Page]:
    """Images that several concepts need are shown once for all of them, wherever that saves a call."""
    tiles, most = settings.size**2, 1 if settings.reference else settings.concepts
    wanted: defaultdict[int, list[int]] = defaultdict(list)
    for concept, row in sorted(set(zip(questions.concepts.tolist(), questions.rows.tolist(), strict=True))):
        wanted[row].append(concept)
    overlaps: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for row, concepts in wanted.items():
        for start in range(0, len(concepts), most):
            overlaps[tuple(concepts[start : start + most])].append(row)
    pools: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    for group, rows in overlaps.items():
        for owners in [group] if 2 * len(rows) >= tiles else [(concept,) for concept in group]:
            pools[owners] += rows
    pages = [
        Page(list(group), rows)
        for group, pool in sorted(pools.items())
        for rows in _grids(sorted(pool), tiles, settings.repeats, random.Random(f"{seed} {group}"))
    ]
    random.Random(seed).shuffle(pages)  # so that one concept that is always refused does not look like all of them
    return pages


def _grids(rows: list[int], tiles: int, repeats: float, rng: random.Random) -> list[list[int]]:
    """Shuffled, then the first few again: in another grid where there is one, and in another position."""
    rng.shuffle(rows)
    again = rows[: math.ceil(round(repeats * len(rows), 6))]
    shown = [*again, *rows[len(again) :], *again]
    if tiles > 1 and len(rows) % tiles == 0 and len(shown) > len(again) + 1:
        shown[: len(again) + 1] = [shown[len(again)], *again]
    return [shown[start : start + tiles] for start in range(0, len(shown), tiles)]
