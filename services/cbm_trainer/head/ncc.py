"""How sparse a head is: in the explanations that it gives (NCC), and in its weights (NEC)."""

import torch

from mcbm.errors import InputError
from mcbm.numerics.coverage import covering_count
from mcbm.numerics.matmul import linear
from mcbm.services.cbm_trainer.head.inputs import Array, as_finite, as_scores

CPU_CHUNK_ELEMENTS = 2**17  # stays in cache
GPU_CHUNK_ELEMENTS = 2**25


def ncc(scores: Array, weight: Array, tau: float = 0.95) -> float:
    """The number of contributing concepts, for scores (images, concepts) and weight (classes, concepts).

    It is the mean, over all images and all classes, of how many of the largest `|score × weight|` cover a share
    `tau` of their sum.
    """
    if not 0 < tau <= 1:
        raise InputError(f"`tau` is {tau}. Pass a share above 0 and at most 1, such as 0.95.")
    scores = as_scores(scores)
    weight = _as_weight(weight, scores.shape[1]).to(scores.device)
    budget = CPU_CHUNK_ELEMENTS if scores.is_cpu else GPU_CHUNK_ELEMENTS
    sizes = weight.count_nonzero(dim=1)
    total = sizes.new_zeros(())
    # Classes with equally many weights form one dense block, so no zero is ever multiplied or sorted.
    for size in sizes[sizes > 0].unique().tolist():
        block = weight[sizes == size]
        rows, concepts = block.nonzero(as_tuple=True)
        values = block[rows, concepts]
        for chunk in scores.split(max(1, budget // len(concepts))):
            contributions = torch.gather(chunk, 1, concepts.expand(len(chunk), -1)) * values
            total += covering_count(contributions.abs_().view(-1, size), tau).sum()
    return int(total) / (len(scores) * len(weight))


def predicted_length(scores: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor, tau: float) -> float:
    """NCC for each image's predicted class alone, which is the explanation that a user reads."""
    largest = weight.abs().topk(max(1, int(weight.count_nonzero(dim=1).max())))
    predicted = linear(scores, weight, bias).argmax(1)
    sizes = scores.gather(1, largest.indices[predicted]).abs_().mul_(largest.values[predicted])
    return int(covering_count(sizes, tau).sum()) / len(scores)


def nec(weight: Array) -> float:
    """The mean number of non-zero weights per class, for weight (classes, concepts)."""
    weight = _as_weight(weight, None)
    return int(weight.count_nonzero()) / len(weight)


def _as_weight(values: Array, concepts: int | None) -> torch.Tensor:
    weight = as_finite("weight", values, classes=None, concepts=concepts)
    if not len(weight):
        raise InputError("`weight` has no rows. Pass one row per class.")
    return weight
