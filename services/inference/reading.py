"""From what a caller holds to what a backbone takes, by the same code as in training."""

from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mcbm.errors import InputError
from mcbm.images.decode import as_seen, decode, read_bytes
from mcbm.images.preprocess import Preprocess

Source = str | PathLike[str] | bytes | Image.Image


class Input(NamedTuple):
    name: str
    pixels: np.ndarray  # (height, width, 3), as the backbone takes them
    crop: tuple[float, float, float, float]  # where they lie in the upright image, as fractions of it


def read(source: Source, name: str, preprocess: Preprocess) -> Input:
    image = open_image(source, preprocess.min_side)
    return Input(name, preprocess.pixels(image), preprocess.box(*image.size))


def name_of(source: Source) -> str:
    return as_text(str(source)) if isinstance(source, str | PathLike) else "image"


def as_text(name: str) -> str:
    """A file's name may hold bytes that are not text, which JSON cannot carry. They become escapes."""
    return name.encode(errors="backslashreplace").decode()


def open_image(source: Source, min_side: int) -> Image.Image:
    """Upright and in sRGB. A large JPEG file is read at a reduced size, as `decode` describes."""
    if isinstance(source, Image.Image):
        return as_seen(source)
    if isinstance(source, str | PathLike):
        return decode(read_bytes(Path(source)), min_side)
    if not isinstance(source, bytes):
        raise InputError(f"A {type(source).__name__} is not an image. Pass a path, a file's bytes or a Pillow image.")
    return decode(source, min_side)
