"""From what a caller holds to what a backbone takes, by the same code as in training."""

import io
from os import PathLike
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mcbm.errors import InputError
from mcbm.images import decode, read_bytes
from mcbm.preprocess import Preprocess

Source = str | PathLike[str] | bytes | Image.Image


class Input(NamedTuple):
    name: str
    pixels: np.ndarray  # (height, width, 3), as the backbone takes them
    crop: tuple[float, float, float, float]  # where they lie in the upright image, as fractions of it


def read(source: Source, name: str, preprocess: Preprocess) -> Input:
    image = decode(file_bytes(source), preprocess.min_side)
    return Input(name, preprocess.pixels(image), preprocess.box(*image.size))


def name_of(source: Source) -> str:
    return as_text(str(source)) if isinstance(source, str | PathLike) else "image"


def as_text(name: str) -> str:
    """A file's name may hold bytes that are not text, which JSON cannot carry. They become escapes."""
    return name.encode(errors="backslashreplace").decode()


def file_bytes(source: Source) -> bytes:
    if isinstance(source, bytes):
        return source
    if isinstance(source, str | PathLike):
        return read_bytes(Path(source))
    if not isinstance(source, Image.Image):
        raise InputError(f"A {type(source).__name__} is not an image. Pass a path, a file's bytes or a Pillow image.")
    # Through a lossless file, so that rotation, profiles and odd modes are read as they are from a path.
    buffer = io.BytesIO()
    kind = "PNG" if source.mode in ("1", "L", "LA", "P", "RGB", "RGBA") else "TIFF"
    source.save(buffer, kind, compress_level=0, exif=source.getexif(), icc_profile=source.info.get("icc_profile"))
    return buffer.getvalue()
