"""The run's thumbnails, as a backbone takes them and as the page holds them."""

import base64
import io

from PIL import Image

from mcbm.services.inference.explanation import Box, HeatMap
from mcbm.services.inference.render.overlay import overlay

WHOLE = Box(left=0, top=0, right=1, bottom=1)
LARGE, SMALL = 224, 112


def opened(jpeg: bytes) -> Image.Image:
    return Image.open(io.BytesIO(jpeg))


def embedded(image: Image.Image, side: int) -> str:
    """A data URL of the image, no larger than `side`."""
    small, buffer = image.copy(), io.BytesIO()
    small.thumbnail((side, side))
    small.save(buffer, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def spotlight(image: Image.Image, heat_map: HeatMap) -> str:
    return embedded(overlay(image, heat_map, WHOLE), LARGE)
