"""A heat map drawn on the image that it belongs to."""

import io

import numpy as np
from PIL import Image

from mcbm.errors import InputError, NotFoundError
from mcbm.services.inference.explanation import Box, Explanation, HeatMap
from mcbm.services.inference.reading import Source, open_image

WHOLE = Box(left=0, top=0, right=1, bottom=1)

_LONGEST_SIDE = 1024
_SHADE, _OUTLINE = (16, 24, 40), (255, 196, 40)
_CONTOUR = 0.5
DARK, DIM = 0.3, 0.75  # the light outside the spotlight. An example is shown nowhere else, so it must stay legible


def overlay_of(explanation: Explanation, source: Source, concept: str) -> Image.Image:
    if explanation.heat_maps is None:
        raise InputError("This explanation has no heat maps. Explain the image with heat_maps=True.")
    claiming = {index for index, item in explanation.listed().items() if item.phrase == concept}
    meant = [item for item in explanation.heat_maps if item.name == concept or item.concept_id in claiming]
    if meant:
        heat_map = max(meant, key=lambda item: (any(item.values), item.name == concept))
        return overlay(upright(source), heat_map, explanation.crop)
    raise NotFoundError(f"There is no heat map of {concept!r}. Only a concept that is found or listed has one.")


def upright(source: Source) -> Image.Image:
    """The image as a person sees it, at a size for the screen."""
    image = open_image(source, _LONGEST_SIDE // 2)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return image


def as_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=92, subsampling=0)
    return buffer.getvalue()


def overlay(image: Image.Image, heat_map: HeatMap, crop: Box, outside: float = DARK) -> Image.Image:
    """A spotlight, which leaves the evidence in its true colours, with a line where the map is at half its peak."""
    left, right = round(crop.left * image.width), round(crop.right * image.width)
    top, bottom = round(crop.top * image.height), round(crop.bottom * image.height)
    seen = image.crop((left, top, max(right, left + 1), max(bottom, top + 1)))
    grid = np.array(heat_map.values, np.float32).reshape(heat_map.rows, heat_map.columns)
    heat = np.asarray(Image.fromarray(grid).resize(seen.size, Image.Resampling.BICUBIC))
    light = outside + (1 - outside) * np.clip(heat / _CONTOUR, 0, 1) ** 2
    lit = Image.composite(seen, Image.new("RGB", seen.size, _SHADE), Image.fromarray((255 * light).astype(np.uint8)))
    if min(seen.size) > 1:
        slope = np.hypot(*np.gradient(heat))
        lit.paste(_OUTLINE, mask=Image.fromarray(np.abs(heat - _CONTOUR) < slope * max(1, max(seen.size) / 300)))
    result = Image.blend(image.convert("L").convert("RGB"), Image.new("RGB", image.size, "grey"), 0.7)
    result.paste(lit, (left, top))
    return result
