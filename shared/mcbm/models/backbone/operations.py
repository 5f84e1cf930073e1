"""The operations that a stored graph may name: arithmetic on tensors, with no access to files or raw memory."""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


ACTIVATIONS = _names(
    """celu clamp clamp_max clamp_min clip elu gelu hardsigmoid hardswish hardtanh leaky_relu mish pow prelu relu
    relu6 selu sigmoid silu softplus sqrt square tanh threshold"""
)
COPIES = _names("alias clone contiguous reshape to _to_copy type_as")
MOVES = COPIES | _names("permute transpose movedim expand expand_as")
OPERATIONS = ACTIVATIONS | _names(
    """abs add addcmul bitwise_not cos div eq erf exp floor floor_divide ge gt le log log1p logical_and logical_not
    logical_or lt masked_fill maximum minimum mul ne neg reciprocal remainder round rsqrt rsub sign sin sub where
    amax amin argmax cumsum linalg_norm linalg_vector_norm log_softmax logsumexp max mean min norm softmax std
    std_mean sum topk var var_mean
    addmm baddbmm bmm conv1d conv2d conv_transpose2d einsum linear matmul mm outer scaled_dot_product_attention
    batch_norm group_norm instance_norm layer_norm rms_norm
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_max_pool1d adaptive_max_pool2d avg_pool1d avg_pool2d avg_pool3d
    max_pool1d max_pool2d upsample_bicubic2d upsample_bilinear2d upsample_nearest2d _upsample_bicubic2d_aa
    _upsample_bilinear2d_aa
    alias cat chunk clone col2im concat constant_pad_nd contiguous copy embedding expand expand_as flip gather im2col
    index index_select meshgrid movedim narrow pad permute pixel_shuffle pixel_unshuffle repeat repeat_interleave
    reshape roll select slice split split_with_sizes stack t tensor_split tile to _to_copy transpose type_as unbind
    unfold
    arange eye fill full full_like linspace new_full new_ones new_zeros ones ones_like scalar_tensor zero zeros
    zeros_like"""
)


@cache
def operation(op: str) -> Callable[..., Any]:
    """The function for a name such as `add_.Tensor`. It takes the arguments in a node's order."""
    if op == "item":
        return lambda results, index: results[index]
    name, _, overload = op.partition(".")
    found = getattr(getattr(torch.ops.aten, name, None), overload, None) if name.rstrip("_") in OPERATIONS else None
    if not isinstance(found, torch._ops.OpOverload) or any(arg.is_out for arg in found._schema.arguments):
        raise ValueError(f"the operation {op} is not one that mcbm runs")
    keywords = [arg.name for arg in found._schema.arguments if arg.kwarg_only]
    if not keywords:
        return found
    return lambda *args: found(*args[: -len(keywords)], **dict(zip(keywords, args[-len(keywords) :], strict=True)))
