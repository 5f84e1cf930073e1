"""Split logits into their concepts' contributions, many at once."""

from typing import NamedTuple

import numpy as np
import torch

from mcbm.coverage import covering_count


class Split(NamedTuple):
    """One weighted sum of scores. The lists hold the concepts that cover tau, largest contribution first."""

    concepts: list[int]
    scores: list[float]
    weights: list[float]
    covered: list[float]  # the running sum of the contributions' sizes
    size: float  # the sum of all contributions' sizes
    remainder: float  # the sum of the contributions that are not listed
    total: float  # the sum of all contributions


def split(scores: np.ndarray, weights: np.ndarray, tau: float) -> list[Split]:
    """`scores` and `weights` are (rows, concepts). Each row is one image's logit for one class."""
    contributions = scores * weights
    rows = np.arange(len(scores))[:, None]
    order = np.argsort(-np.abs(contributions), axis=1, kind="stable")
    ranked = contributions[rows, order]
    sizes = np.abs(ranked)
    counts = covering_count(torch.from_numpy(sizes), tau).tolist()
    covered = sizes.cumsum(1)
    # Summed from the small end, so that the remainder is exactly 0 when nothing is left.
    rest = ranked[:, ::-1].cumsum(1)[:, ::-1]
    longest = max(counts)
    listed = order[:, :longest]
    columns = (listed, scores[rows, listed], weights[rows, listed], covered[:, :longest], rest[:, : longest + 1])
    return [
        Split(ids[:count], score[:count], weight[:count], running[:count], size, [*tail, 0.0][count], tail[0])
        for count, size, ids, score, weight, running, tail in zip(
            counts, covered[:, -1].tolist(), *(column.tolist() for column in columns), strict=True
        )
    ]
