"""NCC's count on a CPU, without sorting each explanation on its own.

An explanation leaves out its smallest contributions, as many as fit into an allowance of `1 - tau` of their sum.
Contributions are rounded down to 16-bit units of that allowance, and a sorting network orders tens of thousands of
explanations at once. Where rounding could matter, which is rare, `covering_count` decides. So the count is exact.
"""

import functools
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from mcbm.numerics.coverage import covering_count

_ALLOWANCE, _CEILING = 32_000, 32_767  # in units; the ceiling is the largest int16
_TINY = 1e-25  # the least sum whose scale cannot overflow float32
_IN_DOUBT = 255  # in place of a count
_SLACK = 2  # units; more than the floating-point error of any sum within the allowance
_MAX_WEIGHTS = 128  # the network grows faster than a sort does
_MAX_TAU = 0.999_999  # nearer 1, the definition's own rounding can exceed the slack
_IMAGES, _STRIP = 8192, 64
_EXPLANATIONS = 2**16  # at once: enough to hide the cost of a NumPy call
_RECHECKS = 1024  # explanations at once
_THREADS = 2  # the calls are so short that more would queue for the GIL

Block = tuple[slice, slice]  # classes of like size, and as many weights as the first of them has


def most_weights(explanations: int, tau: float) -> int:
    """The most non-zero weights that a class may have for `total_count` to be the faster way."""
    return min(_MAX_WEIGHTS, explanations // 256) if tau <= _MAX_TAU else 0


def total_count(scores: Tensor, weight: Tensor, tau: float) -> int:
    """The sum of the counts, for scores (images, concepts) and weight (classes, concepts) with no row of zeros."""
    sizes, order = weight.count_nonzero(dim=1).sort(descending=True)
    largest = weight[order].abs().topk(int(sizes[0]))
    values, concepts = largest.values.numpy(), largest.indices.numpy()  # (classes, size), padded with zeros
    total = 0
    with ThreadPoolExecutor(_THREADS) as pool:
        for chunk in scores.tensor_split(-(-len(scores) // _IMAGES)):
            by_image = chunk.to(torch.result_type(scores, weight)).numpy()
            by_concept = _magnitudes_by_concept(by_image)
            counts = np.empty((len(weight), len(chunk)), np.uint8)
            step = _EXPLANATIONS // len(chunk)
            blocks = [(slice(at, at + step), slice(int(sizes[at]))) for at in range(0, len(weight), step)]
            threads = min(_THREADS, torch.get_num_threads(), len(blocks))
            work = functools.partial(_count_blocks, by_concept, concepts, values, tau, counts)
            list((pool.map if threads > 1 else map)(work, [blocks[thread::threads] for thread in range(threads)]))

            doubtful = np.flatnonzero(counts == _IN_DOUBT)
            total += int(counts.sum(1, dtype=np.uint32).sum()) - _IN_DOUBT * len(doubtful)
            for at in range(0, len(doubtful), _RECHECKS):
                classes, images = np.divmod(doubtful[at : at + _RECHECKS], len(chunk))
                rows = classes, slice(int(sizes[classes[0]]))
                contributions = torch.from_numpy(by_image[images[:, None], concepts[rows]]) * largest.values[rows]
                total += int(covering_count(contributions.abs_(), tau).sum())
    return total


def _magnitudes_by_concept(by_image: np.ndarray) -> np.ndarray:
    """Transpose in strips, which stay in cache."""
    by_concept = np.empty(by_image.shape[::-1], by_image.dtype)
    for at in range(0, len(by_image), _STRIP):
        by_concept[:, at : at + _STRIP] = np.abs(by_image[at : at + _STRIP]).T
    return by_concept


@np.errstate(all="ignore")
def _count_blocks(
    by_concept: np.ndarray,
    concepts: np.ndarray,
    values: np.ndarray,
    tau: float,
    counts: np.ndarray,
    blocks: list[Block],
) -> None:
    """Fill the blocks' rows of `counts` (classes, images). The first block is the largest."""
    np.setbufsize(256)  # or NumPy copies short rows together before it broadcasts; errstate restores it
    images, most = by_concept.shape[1], concepts[blocks[0]]
    # Fresh memory for each block would cost as much as all the arithmetic.
    floats = _aligned(most.shape[1], images, by_concept.dtype)
    integers = _aligned(most.shape[1] + 1, -(-len(most) * images // 32) * 32, np.int16)
    ceiling = np.full(images, _CEILING, by_concept.dtype)
    for block in blocks:
        classes, size = concepts[block].shape
        contributions, units = floats[:size], integers[: size + 1, : classes * images]
        out_of_range = np.empty((classes, images), bool)
        for row, (used, weights) in enumerate(zip(concepts[block], values[block], strict=True)):
            by_concept.take(used, axis=0, out=contributions, mode="clip")  # the default mode makes a copy
            contributions *= weights[:, None]
            whole = contributions.sum(0)
            scale = _ALLOWANCE / (1 - tau) / np.maximum(whole, _TINY)
            out_of_range[row] = (whole > 0) & (whole < _TINY) | (scale == 0)
            contributions *= scale
            units[:size, row * images : (row + 1) * images] = np.minimum(contributions, ceiling, out=contributions)
        *rows, spare = units
        found = _counts(_ascending(rows, spare)).reshape(classes, images)
        found[out_of_range] = _IN_DOUBT
        counts[block[0]] = found


def _counts(ascending: list[np.ndarray]) -> np.ndarray:
    """Leave out contributions for as long as there is room, and doubt the count if rounding decided on one."""
    room = np.full_like(ascending[0], _ALLOWANCE + _SLACK)
    may_go, must_go = np.zeros((2, len(room)), np.uint8)
    for rounded, units in enumerate(ascending, 1):
        room -= np.minimum(room, units, out=units)
        may_go += (fits := room > 0).view(np.uint8)
        must_go += (room > rounded + 2 * _SLACK).view(np.uint8)  # each has lost up to one unit
        if not fits.any():
            break
    counts: np.ndarray = len(ascending) - must_go
    counts[may_go != must_go] = _IN_DOUBT
    return counts


def _ascending(rows: list[np.ndarray], spare: np.ndarray) -> list[np.ndarray]:
    """Sort every column, using up `rows` and `spare`."""
    pairs, order = _network(len(rows))
    for low, high in pairs:
        first, second = rows[low], rows[high]
        rows[low], spare = np.minimum(first, second, out=spare), first
        np.maximum(first, second, out=second)
    return [rows[index] for index in order]


@functools.cache
def _network(size: int) -> tuple[list[tuple[int, int]], list[int]]:
    """Batcher's odd-even merge sort: the pairs to put in order, and where the values then lie, smallest first."""
    pairs: list[tuple[int, int]] = []

    def merge(left: list[int], right: list[int]) -> list[int]:
        if not left or not right:
            return left + right
        if len(left) == len(right) == 1:
            pairs.append((left[0], right[0]))
            return left + right
        (least, *even), odd = merge(left[::2], right[::2]), merge(left[1::2], right[1::2])
        pairs.extend(last := list(zip(odd, even, strict=False)))
        return [least, *chain(*last), *odd[len(last) :], *even[len(last) :]]

    def sort(rows: list[int]) -> list[int]:
        half = len(rows) // 2
        return merge(sort(rows[:half]), sort(rows[half:])) if half else rows

    return pairs, sort(list(range(size)))


def _aligned(rows: int, columns: int, dtype: DTypeLike) -> np.ndarray:
    """An empty array that starts on a cache line, so that no vector straddles two."""
    length = rows * columns * np.dtype(dtype).itemsize
    memory = np.empty(length + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:length].view(dtype).reshape(rows, columns)
