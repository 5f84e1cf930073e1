"""Match a model's outputs to the data's classes."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from mcbm.errors import InputError
from mcbm.names import loosely
from mcbm.services.activation_extractor.models.classifier import Classifier

_IMAGENET_OUTPUTS = 1000
PASS_CLASSES = "Pass --classes with the checkpoint's class names, one per line, in output order."


@dataclass(frozen=True)
class AlignedHead:
    weight: Tensor
    """(classes, width), in the order of the data's classes."""
    bias: Tensor
    matched_by: Literal["classes", "labels", "sorted"]


@dataclass(frozen=True)
class NoHead:
    """A linear probe must be the black box."""

    reason: str
    """A sentence for the user."""


def align_head(
    classifier: Classifier, classes: list[str], class_list: list[str] | None = None, *, data: str = "the data"
) -> AlignedHead | NoHead:
    """The head's rows for `classes`. `class_list` names the outputs in order; `data` names the images in messages."""
    name, weight, bias = classifier.spec.name, classifier.head_weight, classifier.head_bias
    if weight is None or bias is None:
        if class_list is not None:
            raise InputError(f"--classes names the outputs of a head, but {name} has none. Leave --classes out.")
        return NoHead(f"{name} has no head, so a linear probe on its features is the black box.")
    outputs, labels = len(weight), classifier.labels
    if outputs == 1 and len(classes) == 2:
        # The softmax of (−z/2, z/2) is the sigmoid of z.
        weight, bias, labels = torch.cat([-weight, weight]) / 2, torch.cat([-bias, bias]) / 2, None
        if class_list is not None and len(class_list) == 1:  # It names the positive class.
            class_list = [c for c in classes if _plain(c) != _plain(class_list[0])][:1] + class_list

    if class_list is not None:
        rows = _listed_rows(classes, class_list, len(weight), data)
        return AlignedHead(weight[rows], bias[rows], "classes")
    found = _match(classes, labels, synonyms=True) if labels else {}
    if len(found) == len(classes):
        rows = [found[label] for label in classes]
        return AlignedHead(weight[rows], bias[rows], "labels")
    if len(weight) == len(classes) and classifier.own_weights and not labels:
        position = {label: row for row, label in enumerate(sorted(classes))}
        rows = [position[label] for label in classes]
        return AlignedHead(weight[rows], bias[rows], "sorted")
    if not classifier.own_weights or outputs == _IMAGENET_OUTPUTS:
        return NoHead(
            f"The head of {name} has {outputs:,} outputs that are not these {len(classes):,} classes, so a linear "
            "probe on its features is the black box."
        )
    if labels and len(weight) == len(classes):
        unknown = next(label for label in classes if label not in found)
        raise InputError(
            f"{data} has the class {unknown!r}, but the model calls its outputs {', '.join(labels[:5])}"
            f"{', ...' if len(labels) > 5 else ''}. Pass --classes with the data's class names, in output order."
        )
    raise InputError(f"The checkpoint has {outputs} outputs, but {data} has {len(classes)} classes. {PASS_CLASSES}")


def _listed_rows(classes: list[str], class_list: list[str], outputs: int, data: str) -> list[int]:
    if len(class_list) != outputs:
        raise InputError(f"--classes lists {len(class_list)} names, but the head has {outputs} outputs. {PASS_CLASSES}")
    found = _match(classes, class_list, synonyms=False)
    for label in classes:
        if label not in found:
            repeated = sum(_plain(listed) == _plain(label) for listed in class_list) > 1
            fault = "lists it more than once" if repeated else "does not list it"
            raise InputError(f"{data} has the class {label!r}, but --classes {fault}. {PASS_CLASSES}")
    return [found[label] for label in classes]


def _match(classes: list[str], names: list[str], *, synonyms: bool) -> dict[str, int]:
    """The output of each class that has exactly one to itself: by spelling, then ignoring case and separators."""
    exact, loose = defaultdict(set), defaultdict(set)
    for row, name in enumerate(names):
        exact[name].add(row)
        for form in (name, *(name.split(",") if synonyms else ())):
            loose[_plain(form)].add(row)
    options = {label: exact[label] or loose[_plain(label)] for label in classes}
    found = {label: min(rows) for label, rows in options.items() if len(rows) == 1}
    uses = Counter(found.values())
    return {label: row for label, row in found.items() if uses[row] == 1}


def _plain(name: str) -> str:
    return re.sub(r"[ _-]+", " ", loosely(name)).strip()
