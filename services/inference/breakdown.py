"""Split a logit into its concepts' contributions.

A class uses few concepts, and for so few numbers plain Python is several times faster than tensor operations.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch

from mcbm.numerics.coverage import covering_count

Weights = dict[int, float]  # one class's non-zero weights, by concept


class Split(NamedTuple):
    concepts: list[int]  # those that cover tau, largest contribution first
    covered: list[float]  # the running sum of their contributions' sizes
    size: float  # the sum of all contributions' sizes
    remainder: float  # the sum of the contributions that are not listed
    total: float  # the sum of all contributions


def split(scores: Sequence[float], weights: Weights, tau: float) -> Split:
    ranked = sorted(
        (-abs(contribution), concept, contribution)
        for concept, weight in weights.items()
        if (contribution := scores[concept] * weight)
    )
    if not ranked:
        return Split([], [], 0.0, 0.0, 0.0)
    _, concepts, contributions = zip(*ranked, strict=True)
    sizes = list(map(abs, contributions))
    covered, count = list(accumulate(sizes)), int(covering_count(torch.tensor(sizes, dtype=torch.float64), tau))
    return Split(list(concepts[:count]), covered[:count], covered[-1], sum(contributions[count:]), sum(contributions))


def difference(ours: Weights, theirs: Weights) -> Weights:
    return {concept: ours.get(concept, 0) - theirs.get(concept, 0) for concept in ours | theirs}
