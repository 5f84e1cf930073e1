"""The large matrix products: dense ones on the fastest kernel that the device has, and operands for sparse ones."""

import warnings

import torch
from torch import Tensor

from mcbm.numerics import onednn

_WORTH_IT = 2**22  # multiplications; oneDNN first compiles a kernel for each shape


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`inputs @ weight.T + bias`. MKL, which torch uses on x86, runs at half oneDNN's speed on AMD processors."""
    large = inputs.numel() * len(weight) >= _WORTH_IT
    if large and inputs.is_cpu and inputs.dtype == torch.float32 and onednn.has_linear(torch.float32):
        # With gaps between a weight's rows, oneDNN takes a reference kernel that is hundreds of times slower.
        weight = weight if weight.T.is_contiguous() else weight.contiguous()
        bias = None if bias is None else bias.contiguous()
        return onednn.linear(inputs, weight, bias)
    return torch.nn.functional.linear(inputs, weight, bias)


def sparse_rows(starts: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    """A sparse matrix whose row `i` holds the `columns` and `values` from `starts[i]` up to `starts[i + 1]`."""
    with warnings.catch_warnings(action="ignore"):  # torch announces that sparse tensors are in beta
        return torch.sparse_csr_tensor(starts, columns, values, (len(starts) - 1, width), check_invariants=False)
