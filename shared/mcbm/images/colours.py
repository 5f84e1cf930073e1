"""What colour words mean in pixels: a second witness for any phrase that names a colour.

An image-text model knows that a bird has red on it, and guesses where. Pixels cannot guess.
"""

import re
from typing import NamedTuple

import torch
from torch import Tensor

_ANY = 1000.0


class Region(NamedTuple):
    """Ranges in CIE LCh."""

    lightness: tuple[float, float]
    chroma: tuple[float, float]
    hue: tuple[float, float] = (-_ANY, _ANY)  # in degrees


_HUES = {
    "brown": Region((16, 55), (10, 38), (40, 88)),
    "buff": Region((56, 85), (13, 35), (60, 95)),
    "cream": Region((76, _ANY), (8, 30), (65, 108)),
    "rufous": Region((25, 55), (32, 55), (44, 62)),
    "red": Region((18, 62), (36, _ANY), (5, 48)),
    "orange": Region((48, 80), (46, _ANY), (49, 76)),
    "gold": Region((50, 85), (30, _ANY), (68, 92)),
    "yellow": Region((58, _ANY), (36, _ANY), (78, 106)),
    "olive": Region((28, 58), (18, 50), (92, 115)),
    "lime": Region((50, 95), (30, _ANY), (100, 122)),
    "green": Region((20, 92), (18, _ANY), (108, 175)),
    "turquoise": Region((35, 92), (16, _ANY), (175, 225)),
    "blue": Region((15, 88), (15, _ANY), (215, 304)),
    "purple": Region((12, 65), (18, _ANY), (305, 350)),
    "pink": Region((52, 90), (18, 70), (335, 395)),
}


def _shade(region: Region, dark: bool) -> Region:
    """Dark and pale colours are duller too."""
    low, high = region.lightness[0], min(region.lightness[1], 95)
    middle = (low + high) / 2
    return Region((0.6 * low, middle) if dark else (middle, _ANY), (0.6 * region.chroma[0], _ANY), region.hue)


REGIONS = {
    "black": Region((-_ANY, 24), (-_ANY, 14)),
    "grey": Region((30, 70), (-_ANY, 10)),
    "white": Region((70, _ANY), (-_ANY, 14)),
    "dark grey": Region((20, 45), (-_ANY, 10)),
    "pale grey": Region((55, 85), (-_ANY, 10)),
    "dark": Region((-_ANY, 36), (-_ANY, 30)),
    "pale": Region((62, _ANY), (-_ANY, 30)),
    **_HUES,
    **{f"{shade} {name}": _shade(hue, shade == "dark") for shade in ("dark", "pale") for name, hue in _HUES.items()},
}
_SAME = {
    "grey": "gray|silver|silvery|slate",
    "buff": "tan|beige|sandy|fawn",
    "cream": "ivory|creamy",
    "rufous": "reddish.brown|chestnut|rusty|ginger|copper",
    "red": "scarlet|crimson|reddish",
    "gold": "golden|amber",
    "lime": "yellow.green",
    "turquoise": "teal|cyan|blue.green",
    "purple": "violet",
    "pink": "magenta",
    "dark red": "maroon|burgundy",
    "dark blue": "navy",
    "pale purple": "lilac|lavender",
    "pale": "light(?= (?:" + "|".join(["grey", "gray", *_HUES]) + r")\b)",
}
_PLACES = {name: place for place, name in enumerate(REGIONS)}
_NAMED = re.compile(rf"\b({'|'.join(sorted(REGIONS, key=len, reverse=True))})\b")
_SRGB_TO_XYZ = ((0.4339, 0.3762, 0.1899), (0.2126, 0.7152, 0.0722), (0.0177, 0.1095, 0.8728))  # with white at 1, 1, 1


def colours_in(text: str) -> list[int]:
    """The places in `REGIONS` of the colours that an English phrase names."""
    text = text.casefold().replace("_", " ")
    for name, others in _SAME.items():
        text = re.sub(rf"\b(?:{others})\b", name, text)
    return [_PLACES[name] for name in _NAMED.findall(text)]


def memberships(pixels: Tensor) -> Tensor:
    """uint8 sRGB (..., 3) to (..., colours), from 0 to 1. Colours have soft edges, and overlap."""
    values = pixels / 255
    light = torch.where(values > 0.04045, ((values + 0.055) / 1.055) ** 2.4, values / 12.92)
    xyz = light @ light.new_tensor(_SRGB_TO_XYZ).T
    x, y, z = torch.where(xyz > 0.008856, xyz.clamp(min=1e-6) ** (1 / 3), 7.787 * xyz + 16 / 116).split(1, -1)
    a, b = 500 * (x - y), 200 * (y - z)
    lightness, chroma, hue = light.new_tensor(list(REGIONS.values())).permute(1, 2, 0)

    def inside(value: Tensor, bounds: Tensor) -> Tensor:
        return torch.minimum(value - bounds[0], bounds[1] - value)

    off_hue = (torch.atan2(b, a).rad2deg() - hue.mean(0) + 180).remainder(360).sub(180).abs()
    margins = (
        inside(116 * y - 16, lightness) / 3,
        inside(torch.hypot(a, b), chroma) / 2,
        (hue.diff(dim=0)[0] / 2 - off_hue) / 3,
    )
    return torch.mul(margins[0].sigmoid_(), margins[1].sigmoid_()).mul_(margins[2].sigmoid_())
