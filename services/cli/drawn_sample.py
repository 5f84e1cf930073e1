"""A drawn image set whose classes are made of known parts, so that anyone can judge an explanation of it."""

import io
import itertools
import math
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from mcbm.errors import InputError

Point = tuple[float, float]


def _ring(radii: Sequence[float], corners: int, turn: float = 0) -> list[Point]:
    angles = (turn + 2 * math.pi * corner / corners for corner in range(corners))
    return [(r * math.sin(angle), -r * math.cos(angle)) for angle, r in zip(angles, itertools.cycle(radii))]


def _heart(t: float) -> Point:
    return math.sin(t) ** 3, -(
        13 * math.cos(t) - 5 * math.cos(2 * t) - 2 * math.cos(3 * t) - math.cos(4 * t)
    ) / 16 - 0.1


_PARTS: dict[str, tuple[tuple[int, int, int], list[Point]]] = {
    "red circle": ((220, 30, 30), _ring([0.9], 48)),
    "blue square": ((30, 70, 220), _ring([1.05], 4, math.pi / 4)),
    "green triangle": ((30, 160, 60), _ring([1.05], 3)),
    "yellow star": ((245, 205, 20), _ring([1.05, 0.45], 10)),
    "purple heart": ((135, 45, 185), [_heart(2 * math.pi * step / 60) for step in range(60)]),
}
PARTS = tuple(_PARTS)
_NAMES = ("alfa", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel", "india", "juliett")
CLASSES = dict(zip(_NAMES, itertools.combinations(PARTS, 2), strict=True))


class Drawing(NamedTuple):
    image: Image.Image
    boxes: dict[str, tuple[float, float, float, float]]  # each part's left, top, right and bottom, in pixels


def draw(parts: Sequence[str], rng: random.Random, side: int = 224) -> Drawing:
    """Up to four parts, each in a quarter of its own, in varied sizes, angles and shades."""
    canvas = Image.new("RGB", (2 * side, 2 * side), (rng.randint(228, 252),) * 3)  # halved later, to smooth the edges
    boxes = {}
    for part, quarter in zip(parts, rng.sample(range(4), len(parts)), strict=True):
        colour, outline = _PARTS[part]
        radius, angle = side * rng.uniform(0.15, 0.2), rng.uniform(-0.3, 0.3)
        x, y = (side * (0.28 + 0.44 * half + rng.uniform(-0.03, 0.03)) for half in divmod(quarter, 2))
        cos, sin = radius * math.cos(angle), radius * math.sin(angle)
        points = [(2 * (x + u * cos - v * sin), 2 * (y + u * sin + v * cos)) for u, v in outline]
        ImageDraw.Draw(canvas).polygon(points, tuple(min(255, channel + rng.randint(-15, 15)) for channel in colour))
        boxes[part] = (x - radius, y - radius, x + radius, y + radius)
    return Drawing(canvas.reduce(2), boxes)


def write_sample(folder: Path, *, train: int = 40, test: int = 10) -> None:
    """Write `train` and `test` images per class. The files are the same every time, so a rerun changes nothing."""
    rng = random.Random(0)
    files = {}
    for (split, count), (name, parts) in itertools.product({"train": train, "test": test}.items(), CLASSES.items()):
        for index in range(count):
            buffer = io.BytesIO()
            draw(parts, rng).image.save(buffer, "JPEG", quality=92)
            files[folder / split / name / f"{index:03}.jpg"] = buffer.getvalue()
    for path in folder.rglob("[!.]*"):
        if path.is_file() and path not in files:
            raise InputError(f"{folder} already holds {path.name}. Pass a new or empty folder.")
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
