"""Images as numbered tiles. Numbers run from 1, left to right and then down."""

import hashlib
import io
import math
from collections.abc import Sequence
from functools import cache, lru_cache, partial

from PIL import Image, ImageDraw, ImageFont, ImageOps

from mcbm.llm.requests import Picture

_GAP = 2  # pixels around a tile
_PATCH = 32  # images are billed in squares of this side, or of 512


def grid_size(count: int, columns: int, pixels: int) -> tuple[int, int]:
    """Width and height. A part-filled grid loses its empty rows, which would be billed too."""
    return pixels, _PATCH * math.ceil(math.ceil(count / columns) * (pixels // columns) / _PATCH)


def naming_columns(count: int) -> int:
    return max(5, math.ceil(math.sqrt(count)))


def grid(jpegs: Sequence[bytes], columns: int, pixels: int, *, numbered: bool = True) -> Picture:
    digest = hashlib.sha256(f"{columns} {pixels} {numbered}".encode())
    for jpeg in jpegs:
        digest.update(hashlib.sha256(jpeg).digest())
    draw = partial(_draw if numbered else _draw_reference, tuple(jpegs), columns, pixels, numbered)
    return Picture(digest.hexdigest(), *grid_size(len(jpegs), columns, pixels), draw)


def _draw(jpegs: tuple[bytes, ...], columns: int, pixels: int, numbered: bool) -> bytes:
    return draw_grid([_tile(jpeg, pixels // columns - 2 * _GAP) for jpeg in jpegs], columns, pixels, numbered)


_draw_reference = lru_cache(maxsize=64)(_draw)  # every call about a concept shows the same one


def draw_grid(images: Sequence[Image.Image], columns: int, pixels: int, numbered: bool = True) -> bytes:
    canvas, cell = Image.new("RGB", grid_size(len(images), columns, pixels), "white"), pixels // columns
    for index, image in enumerate(images):
        corner = (index % columns * cell + _GAP, index // columns * cell + _GAP)
        canvas.paste(_fitted(image, cell - 2 * _GAP), corner)
        if numbered:
            canvas.paste(_badge(index + 1, max(12, min(28, cell // 8))), corner)
    buffer = io.BytesIO()
    canvas.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


@lru_cache(maxsize=2048)
def _tile(jpeg: bytes, side: int) -> Image.Image:
    return _fitted(Image.open(io.BytesIO(jpeg)).convert("RGB"), side)


def _fitted(image: Image.Image, side: int) -> Image.Image:
    return image if image.size == (side, side) else ImageOps.pad(image, (side, side), Image.Resampling.HAMMING, "white")


@cache
def _badge(number: int, height: int) -> Image.Image:
    badge = Image.new("RGB", (height * 4 // 3, height), "black")
    font = ImageFont.load_default(height)
    ImageDraw.Draw(badge).text((badge.width / 2, height / 2), str(number), "white", font, anchor="mm")
    return badge
