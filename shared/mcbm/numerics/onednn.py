"""oneDNN's fused kernels, which torch offers only through private operators.

Any release may drop or change those. So each is tried once on a tiny input, and callers have a plain way besides.
"""

import platform
from collections.abc import Callable
from functools import cache, partial
from typing import Literal

import torch
from torch import Tensor

Geometry = tuple[list[int], list[int], list[int], int]  # padding, stride, dilation and groups


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None, then: Literal["none", "gelu"] = "none") -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, then, [], "tanh" * (then == "gelu"))
    return product


def convolution(
    weight: Tensor, bias: Tensor, geometry: Geometry, input_shape: list[int], *, residual: bool, relu: bool
) -> Callable[..., Tensor]:
    """A function of the input, and then of the residual if there is one. Both are channels-last."""
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, input_shape)
    kernels = torch.ops.mkldnn._convolution_pointwise
    kernel: Callable[..., Tensor] = kernels.binary if residual else kernels.default
    after = ("add", 1.0, "relu" if relu else None) if residual else ("relu" if relu else "none",)
    return lambda *operands: kernel(*operands, packed, bias, *geometry, *after, [], "")


@cache
def has_linear(dtype: torch.dtype) -> bool:
    ones = torch.ones(2, 2, dtype=dtype)
    return _works(dtype, lambda: linear(linear(ones, ones, None), ones, ones[0], "gelu"))


@cache
def has_convolution(dtype: torch.dtype) -> bool:
    ones = torch.ones(2, 2, 2, 2, dtype=dtype).contiguous(memory_format=torch.channels_last)
    build = partial(convolution, ones[..., :1, :1], ones.new_ones(2), ([0, 0], [1, 1], [1, 1], 1), list(ones.shape))
    return torch.backends.cpu.get_cpu_capability().startswith("AVX") and _works(
        dtype, lambda: build(residual=True, relu=True)(build(residual=False, relu=True)(ones), ones)
    )


def _works(dtype: torch.dtype, trial: Callable[[], Tensor]) -> bool:
    if platform.machine() not in ("x86_64", "AMD64") or not torch.backends.mkldnn.is_available():
        return False
    try:
        if dtype != torch.float32 and not torch.ops.mkldnn._is_mkldnn_bf16_supported():
            return False
        trial()
    except (AttributeError, RuntimeError, TypeError):
        return False
    return True
