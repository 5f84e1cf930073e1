"""Read a `Preprocess` out of timm's settings or a torchvision transform."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mcbm.errors import InputError
from mcbm.images.preprocess import Preprocess

# These change a type or a mode, not a picture. The comparison at the end holds them to that.
_NEUTRAL = {"ToTensor", "MaybeToTensor", "PILToTensor", "MaybePILToTensor", "ToImage", "ToDtype", "ConvertImageDtype"}
_NEUTRAL |= {"ToPureTensor", "RGB", "MaybeConvertMode", "Lambda", "function", "Identity"}
SET_BY_HAND = "Set preprocess.resize, crop, mean and std instead."


def from_timm(config: Mapping[str, Any]) -> Preprocess:
    """The evaluation transform that timm builds from a `pretrained_cfg`."""
    height, width = config["input_size"][1:]
    mode = config.get("crop_mode") or "center"
    scaled = tuple(math.floor(side / (config.get("crop_pct") or 0.875)) for side in (height, width))
    if mode == "border" or (mode == "center" and height != width):
        raise InputError(f"This model's own preprocessing pads or fits a rectangle, which mcbm cannot. {SET_BY_HAND}")
    return Preprocess.model_validate(
        {
            "resize": scaled if mode == "squash" else scaled[0],
            "crop": height if height == width else (height, width),
            **{key: config[key] for key in ("interpolation", "mean", "std")},
        }
    )


def from_transform(transform: Any) -> Preprocess:
    """The `Preprocess` that gives the same tensors as a torchvision evaluation transform."""
    fields: dict[str, Any] = {"mean": (0, 0, 0), "std": (1, 1, 1)}
    for step in _steps(transform):
        kind = type(step).__name__
        if kind == "ImageClassification":  # What `weights.transforms()` returns.
            fields |= {"resize": _size(step.resize_size), "crop": _size(step.crop_size)}
        elif kind == "Resize":
            fields["resize"] = _size(step.size)
        elif kind == "CenterCrop":
            fields["crop"] = _size(step.size)
        elif kind not in _NEUTRAL | {"Normalize"}:
            raise InputError(
                f"The transform has a step, {kind}, that cannot be stored with the model. Pass the evaluation "
                "transform, made of Resize, CenterCrop, ToTensor and Normalize."
            )
        if hasattr(step, "interpolation"):
            fields["interpolation"] = interpolation_name(step.interpolation)
        if hasattr(step, "std"):
            fields |= {"mean": per_channel(step.mean), "std": per_channel(step.std)}
    if "resize" not in fields or ("crop" not in fields and isinstance(fields["resize"], int)):
        raise InputError(
            "The transform does not give every image one size. Use Resize((height, width)), or Resize and CenterCrop."
        )
    return verified({"crop": fields["resize"]} | fields, transform, "The transform")


def verified(fields: Mapping[str, Any], reference: Callable[[Image.Image], Any], subject: str) -> Preprocess:
    """A `Preprocess` from `fields`, if it does to wide, tall and small images what `reference` does."""
    try:
        preprocess = Preprocess.model_validate(fields)
        same = all(_agrees(preprocess, reference, size) for size in ((333, 251), (197, 402), (41, 30)))
    except Exception as error:  # The user's own steps may raise anything.
        raise InputError(f"{subject} cannot be stored with the model ({error}). {SET_BY_HAND}") from error
    if not same:
        raise InputError(f"{subject} does more than resize, crop the centre and normalise. {SET_BY_HAND}")
    return preprocess


def _agrees(preprocess: Preprocess, reference: Callable[[Image.Image], Any], size: tuple[int, int]) -> bool:
    noise = np.random.default_rng(0).integers(256, size=(size[1] // 4, size[0] // 4, 3), dtype=np.uint8)
    image = Image.fromarray(noise).resize(size, Image.Resampling.BILINEAR)
    tensor: Tensor = torch.as_tensor(reference(image)).permute(1, 2, 0)
    expected = (tensor * torch.tensor(preprocess.std) + torch.tensor(preprocess.mean)) * 255
    found = torch.from_numpy(preprocess.pixels(image))
    # Resizing a tensor rounds differently from resizing a picture, by less than one level on average.
    return found.shape == expected.shape and bool((found - expected).abs().mean() < 0.75)


def interpolation_name(mode: Any) -> str:
    """From torchvision's or Pillow's constant."""
    return Image.Resampling(mode).name.lower() if isinstance(mode, int) else str(getattr(mode, "value", mode))


def per_channel(values: Any) -> list[float]:
    """Three numbers, from one or three. float32 settings are rounded back to what was typed."""
    return [float(f"{value:.7g}") for value in np.broadcast_to(np.asarray(values, dtype=float), 3)]


def _steps(transform: Any) -> Iterator[Any]:
    if type(transform).__name__ in ("Compose", "Sequential"):
        for step in getattr(transform, "transforms", transform):
            yield from _steps(step)
    else:
        yield transform


def _size(size: Any) -> Any:
    return size[0] if isinstance(size, list | tuple) and len(size) == 1 else size
