"""Arrays from a caller, checked and turned into tensors."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from mcbm.errors import InputError, TooLargeError

Array = Tensor | ArrayLike
MAX_CLASSES = 100_000


def as_tensor(name: str, values: Array, **axes: int | None) -> Tensor:
    """`values` as a tensor with the named `axes`; a size of None allows any."""
    try:
        array = values if isinstance(values, Tensor) else np.require(values, requirements=["C", "W"])
        tensor = torch.as_tensor(array).detach()
    except (TypeError, ValueError) as error:
        raise InputError(f"`{name}` is not a rectangular array of numbers. Pass a tensor or a NumPy array.") from error
    if tensor.ndim != len(axes) or any(size not in (None, tensor.shape[i]) for i, size in enumerate(axes.values())):
        expected = ", ".join(axis if size is None else f"{size} {axis}" for axis, size in axes.items())
        raise InputError(f"`{name}` has shape {tuple(tensor.shape)}. Pass one of shape ({expected}).")
    return tensor


def as_finite(name: str, values: Array, **axes: int | None) -> Tensor:
    """A float64 tensor if `values` are float64, and float32 otherwise, with no NaN or infinity."""
    tensor = as_tensor(name, values, **axes)
    tensor = tensor if tensor.dtype == torch.float64 else tensor.float()
    # The extremes carry any NaN, and need no mask as large as the scores.
    if tensor.numel() and not all(extreme.isfinite() for extreme in tensor.aminmax()):
        raise InputError(f"`{name}` holds NaN or infinite values. Remove or replace them.")
    return tensor


def as_scores(values: Array, name: str = "scores", concepts: int | None = None) -> Tensor:
    """Finite scores (images, concepts) that are not empty."""
    scores = as_finite(name, values, images=None, concepts=concepts)
    if not scores.numel():
        raise InputError(f"`{name}` is empty, with shape {tuple(scores.shape)}. Pass at least one image and concept.")
    return scores


def as_labels(values: Array, images: int, classes: int | None, name: str = "labels") -> Tensor:
    """int64 class indices (images,), below `classes` if that is given."""
    labels = as_tensor(name, values, images=images)
    indices = labels.long()
    if labels.is_floating_point() and (indices != labels).any():
        raise InputError(f"`{name}` holds values that are not whole numbers. Pass class indices: 0, 1, 2 and so on.")
    if (lowest := int(indices.min())) < 0:
        raise InputError(f"`{name}` holds {lowest}. Class indices start at 0: leave unlabelled images out.")
    if (highest := int(indices.max())) >= MAX_CLASSES:
        raise TooLargeError(f"`{name}` holds {highest}. Pass class indices from 0, and below {MAX_CLASSES:,}.")
    if classes is not None and highest >= classes:
        raise InputError(f"`{name}` holds {highest}, but there are {classes} classes. Number the classes from 0.")
    return indices


def as_shares(sample_weight: Array | None, images: int) -> Tensor:
    """Each image's share (images,) of the mean loss. The shares sum to 1."""
    if sample_weight is None:
        return torch.full((images,), 1 / images, dtype=torch.float64)
    weights = as_finite("sample_weight", sample_weight, images=images).double()
    if weights.min() < 0 or weights.max() == 0:
        raise InputError("`sample_weight` is negative or all zero. Pass weights of 0 or more, some of them positive.")
    return weights / weights.sum()


def as_penalty(values: Array, classes: int, concepts: int) -> Tensor:
    """Factors (classes, concepts) on the L1 term, from 0 to infinity."""
    penalty = as_tensor("penalty", values, classes=classes, concepts=concepts).double()
    if not (penalty >= 0).all():
        raise InputError("`penalty` holds negative or NaN values. Pass factors from 0 (free) to inf (held at zero).")
    return penalty
