"""The sample's five drawn parts, named as the concepts of a model of photos are."""

import random

from mcbm.artifacts.model import Evidence
from mcbm.services.cli.drawn_sample import draw
from tests.inference.live import encoded

GUESS = "violet <kidney>"
WHY = "it is too seldom seen where the model finds it"
_EVIDENCE = Evidence(
    present=9, absent=2, auc=None, average_precision=None, within_class_auc=None, found=12, precision=0.75
)
_UNIT = {"unit": 1, "auc": None, "support": 0.83, "evidence": _EVIDENCE}
_CHANGES = {
    "red circle": {"name": "bright thing", "phrase": "bright thing"},
    "blue square": _UNIT | {"name": "bright thing (2)", "phrase": "bright thing"},
    "green triangle": _UNIT | {"name": "spiky thing (3)", "phrase": "spiky thing", "prevalence": 0.1},
    "yellow star": _UNIT | {"name": "spiky thing (7)", "phrase": "spiky thing", "prevalence": 0.2},
    "purple heart": _UNIT
    | {"name": "unnamed 17", "phrase": None, "place": "<i>lobe", "suggestion": GUESS, "doubts": [f"{WHY} (38%)"]},
}


def relabelled(model):
    """Its cards. One phrase has its own detector and a unit, one has only two units, and a unit is unnamed."""
    assert set(_CHANGES) <= {card.name for card in model.concepts}
    return [card.model_copy(update=_CHANGES.get(card.name, {})) for card in model.concepts]


def drawn(*parts):
    return encoded(draw(parts, random.Random(4)).image, "PNG")
