"""Products with a linear layer of which only some coefficients are in play, at a cost that follows their number."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from mcbm.numerics.matmul import linear, sparse_rows

CPU_CHUNK_ELEMENTS = 2**18  # stays in cache
GPU_CHUNK_ELEMENTS = 2**26
SPARSE_DENSITY = 0.25  # above this share of the coefficients, a dense product is faster
# Smaller probabilities change nothing, and their products would be denormal numbers, which are very slow.
LOWEST_LOG_PROBABILITY = -40.0
LOG2_E = 1.4426950408889634


def chunk_images(inputs: Tensor, classes: int) -> int:
    """How many of `inputs` (images, width) to handle at a time."""
    budget = CPU_CHUNK_ELEMENTS if inputs.is_cpu else GPU_CHUNK_ELEMENTS
    return max(256, budget // max(classes, inputs.shape[1]) // 64 * 64)


def as_design(inputs: Tensor) -> Tensor:
    """(images, width) to (width + 1, images), with a last row of ones for the bias."""
    return pad(inputs.T, (0, 0, 0, 1), value=1.0).contiguous()


def exp_(logs: Tensor) -> Tensor:
    # On CPUs that MKL does not favour, torch's exp2 is several times faster than its exp.
    return logs.clamp_(min=LOWEST_LOG_PROBABILITY).mul_(LOG2_E).exp2_()


class Support:
    """The coefficients in `mask` (classes, width + 1). Their *values* are one vector, class by class."""

    def __init__(self, mask: Tensor, dtype: torch.dtype) -> None:
        self.shape = mask.shape
        self.rows, self.columns = mask.nonzero(as_tuple=True)
        self.positions = self.rows * mask.shape[1] + self.columns
        self.offsets = pad(mask.sum(1).cumsum(0), (1, 0))
        self.sparse = mask.is_cpu and len(self.rows) < SPARSE_DENSITY * mask.numel()
        if self.sparse:
            zeros = torch.zeros(len(self.rows), dtype=dtype)
            self._pattern = sparse_rows(self.offsets, self.columns, zeros, mask.shape[1])

    def gather(self, dense: Tensor) -> Tensor:
        """Values (..., size) from coefficients (..., classes, width + 1)."""
        return dense.flatten(-2).index_select(-1, self.positions)

    def scatter(self, values: Tensor) -> Tensor:
        """Coefficients (..., classes, width + 1) from values (..., size). All others are zero."""
        dense = values.new_zeros(*values.shape[:-1], self.shape.numel())
        return dense.index_copy_(-1, self.positions, values).view(*values.shape[:-1], *self.shape)

    def weights(self, values: Tensor) -> Tensor:
        """The form in which `log_probabilities` takes the values."""
        return values if self.sparse else self.scatter(values)

    def log_probabilities(self, weights: Tensor, design: Tensor) -> Tensor:
        """(classes, images), for a design (width + 1, images)."""
        if not self.sparse:
            return linear(weights, design.T).log_softmax(0)
        logits = embedding_bag(self.columns, design, self.offsets[:-1], mode="sum", per_sample_weights=weights)
        return logits.log_softmax(0)

    def accumulate(self, total: Tensor, factors: Tensor, design: Tensor) -> None:
        """Add `factors @ design.T` to `total`, which holds all coefficients or, where that is sparse, the values."""
        if total.ndim == 2:
            total += linear(factors, design)
        else:
            total += torch.sparse.sampled_addmm(self._pattern, factors, design.T).values()
