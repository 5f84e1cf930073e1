"""The parts of the OpenAPI document that cannot be read from the routes' types."""

from typing import Any

from mcbm.images.decode import MAX_BYTES, MAX_PIXELS
from mcbm.services.inference.serving.limits import MAX_IMAGES
from mcbm.services.inference.serving.query import QueryOptions

DESCRIPTION = (
    "Predictions explained by a few concepts. "
    f"A request holds up to {MAX_IMAGES} images and {MAX_BYTES // 2**20} MB, and an image up to "
    f"{MAX_PIXELS // 10**6} million pixels. A full server answers 429 at once."
)

OPTIONS = [
    {"name": name, "in": "query", "description": schema.pop("description"), "schema": schema}
    for name, schema in QueryOptions.model_json_schema()["properties"].items()
]

_FILE = {"type": "string", "format": "binary", "contentMediaType": "application/octet-stream"}


def _form(image: dict[str, Any]) -> dict[str, Any]:
    schema = {"type": "object", "properties": {"image": image}, "required": ["image"], "additionalProperties": False}
    return {"multipart/form-data": {"schema": schema}}


ONE = {"required": True, "content": _form(_FILE) | {"application/octet-stream": {"schema": _FILE}}}
MANY = {"required": True, "content": _form({"type": "array", "items": _FILE, "minItems": 1, "maxItems": MAX_IMAGES})}

_FLAGS = {"present": True, "weak": False, "intervened": False}
EXPLANATION = {
    "image": "0042.jpg",
    "model": "birds",
    "tau": 0.95,
    "predictions": [
        {
            "label": "Cardinal",
            "probability": 0.93,
            "logit": 7.0,
            "bias": -0.2,
            "ncc": 2,
            "remainder": 0.2,
            "contributions": [
                {"concept_id": 12, "name": "red crown (3)", "phrase": "red crown", "place": "crown"}
                | {"score": 3.0, "weight": 2.0, "contribution": 6.0}
                | {"share": 0.833, "cumulative_share": 0.833, **_FLAGS},
                {"concept_id": 40, "name": "unnamed 17", "phrase": None, "place": "wing"}
                | {"score": 1.0, "weight": 1.0, "contribution": 1.0}
                | {"share": 0.139, "cumulative_share": 0.972, **_FLAGS},
            ],
        }
    ],
    "black_box": {"label": "Cardinal", "probability": 0.98, "agrees": True},
    "novelty": 0.62,
    "unfamiliar": False,
    "crop": {"left": 0.14, "top": 0.02, "right": 0.86, "bottom": 0.98},
    "model_version": "3f9c1b7e02ad",
}
BATCH = {
    "results": [
        {"image": "0042.jpg", "explanation": EXPLANATION},
        {"image": "0043.jpg", "error": "0043.jpg: The image is truncated. Replace it with a whole copy."},
    ]
}
