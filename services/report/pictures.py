"""The run's thumbnails, as a backbone takes them and as the page holds them."""

import base64
import io
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from mcbm.models.backbone.runtime import Backbone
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


def pixels_of(thumbnails: Sequence[Image.Image], backbone: Backbone) -> Tensor:
    """(images, height, width, 3). A thumbnail is already the model's own crop, so it is only brought back to size."""
    height, width = backbone.spec.preprocess.size
    return torch.from_numpy(np.stack([np.asarray(image.resize((width, height))) for image in thumbnails]))
