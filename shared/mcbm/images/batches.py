"""Thumbnails as the models take them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor


def as_pixels(images: Sequence[Image.Image], size: tuple[int, int], resample: int | None = None) -> Tensor:
    """uint8 (images, height, width, 3). A thumbnail is already the backbone's crop, so it is only brought to `size`."""
    return torch.from_numpy(np.stack([np.asarray(image.resize(size[::-1], resample)) for image in images]))


def as_inputs(images: Sequence[Image.Image], side: int, config: Mapping[str, Any], device: torch.device) -> Tensor:
    """(images, 3, side, side), normalised as a hub model's preprocessor_config.json says."""
    pixels = as_pixels(images, (side, side), config.get("resample", Image.Resampling.BILINEAR)).to(device)
    mean, std = (torch.tensor(config[key], device=device) for key in ("image_mean", "image_std"))
    return ((pixels / 255 - mean) / std).permute(0, 3, 1, 2)
