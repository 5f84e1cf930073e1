"""Accuracies with their 95% intervals, overall and by class."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from mcbm.artifacts.model import ConceptCard, Model

_Z = 1.959964
_WEIGHTS_SHOWN = 8


class Interval(NamedTuple):
    value: float
    low: float
    high: float


class Contender(NamedTuple):
    key: str  # black_box, model, yes_no, or a baseline's name
    accuracy: Interval
    balanced: Interval | None = None


class ClassRow(NamedTuple):
    name: str
    images: int
    accuracy: Interval | None  # None for a class with no test image
    black_box: Interval | None
    weights: list[tuple[ConceptCard, float]]  # the largest in size, from most for to most against
    more: int  # non-zero weights that are not listed


def wilson(share: float, images: float) -> Interval:
    """Wilson's score interval, which stays honest at 0%, at 100% and on few images."""
    spread = _Z**2 / images
    centre = (share + spread / 2) / (1 + spread)
    reach = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return Interval(share, max(0.0, centre - reach), min(1.0, centre + reach))


def effective_images(counts: Sequence[int]) -> float:
    """What a mean over classes of these sizes is worth in equally weighted images (Kish). Rare classes decide it."""
    tested = [count for count in counts if count]
    return len(tested) ** 2 / sum(1 / count for count in tested)


def contenders(metrics: dict[str, Any]) -> list[Contender]:
    images, effective = metrics["images"]["test"], effective_images([row["images"] for row in metrics["per_class"]])
    return [
        *(
            Contender(
                key, wilson(metrics[key]["accuracy"], images), wilson(metrics[key]["balanced_accuracy"], effective)
            )
            for key in ("black_box", "model")
        ),
        Contender("yes_no", wilson(metrics["model"]["yes_no_accuracy"], images)),
        *(Contender(key, wilson(figures["accuracy"], images)) for key, figures in sorted(metrics["baselines"].items())),
    ]


def class_rows(metrics: dict[str, Any], model: Model, most: int) -> list[ClassRow]:
    """The least accurate first, so that a cut never hides a failing class. Untested classes lead."""
    counts = metrics["per_class"]
    order = sorted(
        range(len(counts)), key=lambda i: counts[i]["right"] / counts[i]["images"] if counts[i]["images"] else -1
    )
    rows = []
    for index in order[:most]:
        row, weights = counts[index], model.head_weight[index]
        images, used = row["images"], weights.nonzero()[:, 0]
        largest = used[weights[used].abs().argsort(descending=True, stable=True)[:_WEIGHTS_SHOWN]].tolist()
        ours, theirs = (wilson(row[key] / images, images) if images else None for key in ("right", "black_box_right"))
        listed = sorted(((model.concepts[i], float(weights[i])) for i in largest), key=lambda pair: -pair[1])
        rows.append(ClassRow(row["class"], images, ours, theirs, listed, len(used) - len(listed)))
    return rows
