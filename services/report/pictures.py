"""The run's thumbnails, as a backbone takes them and as the page holds them."""

import base64
import io

from PIL import Image

from mcbm.services.inference.explanation import HeatMap
from mcbm.services.inference.render.overlay import DARK, WHOLE, overlay

LARGE, SMALL = 224, 112


def opened(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg))


def embedded(image: Image.Image, side: int) -> str:
    """A data URL of the image, no larger than `side`."""
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def spotlight(image: Image.Image, heat_map: HeatMap, side: int = LARGE, outside: float = DARK) -> str:
    small = image.copy()
    small.thumbnail((side, side))  # first, or the outline would shrink away
    return embedded(overlay(small, heat_map, WHOLE, outside), side)
