"""An explanation as one SVG picture, for notebooks."""

import base64
import io
from html import escape

from PIL import Image

from mcbm.services.inference.explanation import Explanation

_PHOTO, _ROW, _AXIS, _REACH, _WIDTH = 200, 22, 600, 110, 780


def picture(explanation: Explanation, seen: Image.Image | None) -> str:
    parts, y = [], 4
    if seen is not None:
        buffer = io.BytesIO()
        seen.save(buffer, "JPEG", quality=90)
        source = f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
        parts.append(f'<image x="8" y="8" width="{_PHOTO}" height="{_PHOTO}" href="{source}"/>')
    for prediction in explanation.predictions:
        y += _ROW
        parts.append(_text(_PHOTO + 24, y, f"{prediction.label}  {prediction.probability:.0%}", 'font-weight="bold"'))
        largest = max((abs(item.contribution) for item in prediction.contributions), default=1)
        for item in prediction.contributions:
            y += _ROW
            length = _REACH * item.contribution / largest
            parts += [
                _text(_PHOTO + 24, y, item.name if item.present else f"{item.name} (absent)"),
                f'<rect x="{_AXIS + min(length, 0):.1f}" y="{y - 12}" width="{abs(length):.1f}" height="14" '
                f'fill="{"#1b7f79" if length > 0 else "#c8553d"}"/>',
                _text(_WIDTH - 8, y, f"{item.contribution:+.2f}", 'text-anchor="end"'),
            ]
        y += 10
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{max(y, _PHOTO + 16)}" '
        f'font-family="sans-serif" font-size="14"><rect width="100%" height="100%" fill="white"/>{"".join(parts)}</svg>'
    )


def _text(x: int, y: int, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'
