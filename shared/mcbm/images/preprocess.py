"""How a picture becomes a model's input, as data that is stored with the model."""

from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, model_validator

from mcbm.errors import InputError

MAX_SIDE = 4096
# A sliver such as 1 × 50,000 would take gigabytes to resize whole, so past this only its centre is resized.
_MAX_RESIZED_PIXELS = 2 * MAX_SIDE**2

Side = Annotated[int, Field(ge=1, le=MAX_SIDE)]
Size = Side | tuple[Side, Side]
Spread = Annotated[FiniteFloat, Field(gt=0)]
Interpolation = Literal["nearest", "bilinear", "bicubic", "lanczos", "box", "hamming"]
Rounding = Literal["nearest", "down"]


class PreprocessOverride(BaseModel):
    """The fields of `Preprocess` that a user changes."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    resize: Size | None = None
    crop: Size | None = None
    interpolation: Interpolation | None = None
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] | None = None
    std: tuple[Spread, Spread, Spread] | None = None
    crop_rounding: Rounding | None = None


class Preprocess(BaseModel):
    """Resize, crop the centre, and normalise. The defaults are the usual ImageNet recipe."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    resize: Size = 256
    """One number is the short side. A pair is (height, width), and squashes the image."""
    crop: Size = 224
    """The side, or the (height, width), of what the model sees."""
    interpolation: Interpolation = "bilinear"
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = (0.485, 0.456, 0.406)
    """Per channel, on a scale where white is 1."""
    std: tuple[Spread, Spread, Spread] = (0.229, 0.224, 0.225)
    crop_rounding: Rounding = "nearest"
    """How an odd margin is halved: torchvision and timm round to nearest, transformers rounds down."""

    @model_validator(mode="after")
    def _crop_fits(self) -> Self:
        if any(crop > resize for crop, resize in zip(self.size, _pair(self.resize), strict=True)):
            raise ValueError(f"crop {self.crop} is larger than resize {self.resize}")
        return self

    @property
    def size(self) -> tuple[int, int]:
        """The (height, width) of the model's input."""
        return _pair(self.crop)

    @property
    def min_side(self) -> int:
        """An image whose sides are both this long needs no enlarging."""
        return max(_pair(self.resize))

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        """What the model sees of an upright RGB image, before normalisation: (height, width, 3)."""
        resample = Image.Resampling[self.interpolation.upper()]
        resized = self._resized(*image.size)
        if resized[0] * resized[1] <= _MAX_RESIZED_PIXELS:
            return np.array(image.resize(resized, resample).crop(self._window(*resized)))
        left, top, right, bottom = self.box(*image.size)
        window = (left * image.width, top * image.height, right * image.width, bottom * image.height)
        return np.array(image.resize(self.size[::-1], resample, box=window))

    def box(self, width: int, height: int) -> tuple[float, float, float, float]:
        """The (left, top, right, bottom) of the part that the model sees, as fractions of the upright image."""
        width, height = self._resized(width, height)
        left, top, right, bottom = self._window(width, height)
        return left / width, top / height, right / width, bottom / height

    def overridden(self, override: PreprocessOverride | None) -> "Preprocess":
        """Apply a user's changes. A lone `resize` or `crop` scales the other; a lone (height, width) crops nothing."""
        changes = override.model_dump(exclude_none=True) if override else {}
        if "resize" in changes and "crop" not in changes:
            resize = changes["resize"]
            scale = min(self.size) / min(_pair(self.resize))
            changes["crop"] = round(resize * scale) if isinstance(resize, int) else resize
        elif "crop" in changes and "resize" not in changes:
            scale = min(_pair(self.resize)) / min(self.size)
            sides = tuple(round(side * scale) for side in _pair(changes["crop"]))
            changes["resize"] = max(sides) if isinstance(self.resize, int) else sides
        try:
            return Preprocess(**self.model_dump() | changes)
        except ValidationError as error:
            raise InputError(f"The preprocess settings do not work: {error.errors()[0]['msg']}.") from None

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        if not isinstance(self.resize, int):
            return self.resize[::-1]
        if width <= height:
            return self.resize, int(self.resize * height / width)
        return int(self.resize * width / height), self.resize

    def _window(self, width: int, height: int) -> tuple[int, int, int, int]:
        rows, columns = self.size
        margins = (width - columns, height - rows)
        left, top = (round(margin / 2) if self.crop_rounding == "nearest" else margin // 2 for margin in margins)
        return left, top, left + columns, top + rows


def _pair(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size
