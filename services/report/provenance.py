"""What a run was made from."""

import hashlib
import json
from typing import Any

from mcbm.artifacts.data import Features


def data_digest(features: Features) -> str:
    """It changes with any image's bytes, class or split, and not with where the files lie or which model ran."""
    columns = [features.classes, features.photos["digest"].to_pylist(), features.labels.tolist()]
    return hashlib.sha256(json.dumps([*columns, features.splits.tolist()]).encode()).hexdigest()


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    """Nested settings as `head.tau: 0.95`, with each value as a settings file would hold it."""
    flat: dict[str, str] = {}
    for name, value in sorted(settings.items()):
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = json.dumps(value, ensure_ascii=False)
    return flat
