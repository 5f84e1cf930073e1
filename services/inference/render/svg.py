"""An explanation as one SVG picture, for notebooks. Those get passed around, so it holds no training image."""

import base64
import re
from html import escape

import numpy as np
from PIL import Image

from mcbm.services.inference.explanation import Breakdown, Explanation
from mcbm.services.inference.render.colours import COLOURS
from mcbm.services.inference.render.overlay import WHOLE, as_jpeg, overlay
from mcbm.services.inference.render.wording import key_to_names, notes, percent, state

_PHOTO, _ROW, _AXIS, _REACH, _WIDTH = 200, 22, 700, 100, 880
_LEFT, _TILE, _TILES = _PHOTO + 24, 136, 6


def picture(explanation: Explanation, pixels: np.ndarray | None) -> str:
    sums: list[tuple[str, Breakdown]] = [(f"{p.label}  {percent(p.probability)}", p) for p in explanation.predictions]
    if contrast := explanation.contrast:
        sums.append((f"{contrast.label} rather than {contrast.versus}  {contrast.margin:+.2f}", contrast))
    parts, y = [], 4
    for note in notes(explanation):
        y += _ROW
        parts.append(_text(_LEFT, y, note, f'fill="{COLOURS["warning"]}"'))
    for title, breakdown in sums:
        parts += [_text(_LEFT, y + _ROW, title, 'font-weight="bold"'), *_bars(breakdown, y + 2 * _ROW)]
        y += _ROW * (breakdown.ncc + 1) + 10
    for line in key_to_names(explanation.listed().values()):
        parts.append(_text(_LEFT, y + 8, line, f'font-size="11" fill="{COLOURS["quiet"]}"'))
        y += 18
    if pixels is not None:
        seen, y = Image.fromarray(pixels), max(y, _PHOTO + 16)
        parts.append(_image(8, 8, _PHOTO, as_jpeg(seen)))
        found = [heat_map for heat_map in explanation.heat_maps or () if any(heat_map.values)][:_TILES]
        for index, heat_map in enumerate(found):
            x = 8 + index * (_TILE + 8)
            parts.append(_image(x, y, _TILE, as_jpeg(overlay(seen, heat_map, WHOLE))))
            parts.append(_text(x, y + _TILE + 14, heat_map.name[:24], 'font-size="11"'))
        y += _TILE + _ROW if found else 0
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}" font-family="sans-serif" '
        f'font-size="14"><rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
    )


def _bars(breakdown: Breakdown, top: int) -> list[str]:
    parts = []
    largest = max((abs(item.contribution) for item in breakdown.contributions), default=1)
    for index, item in enumerate(breakdown.contributions):
        y, length = top + index * _ROW, _REACH * item.contribution / largest
        parts += [
            _text(_LEFT, y, f"{item.name}: {state(item)}"),
            f'<rect x="{_AXIS + min(length, 0):.1f}" y="{y - 12}" width="{abs(length):.1f}" height="14" '
            f'fill="{COLOURS["towards" if length > 0 else "against"]}"/>',
            _text(_WIDTH - 8, y, f"{item.contribution:+.2f}", 'text-anchor="end"'),
        ]
    return parts


def _image(x: int, y: int, side: int, jpeg: bytes) -> str:
    source = f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
    return f'<image x="{x}" y="{y}" width="{side}" height="{side}" href="{source}"/>'


def _text(x: int, y: int, text: str, style: str = "") -> str:
    allowed = re.sub(r"[\x00-\x1f]", " ", text)  # XML has no way to write these
    return f'<text x="{x}" y="{y}" {style}>{escape(allowed)}</text>'
