"""Name truth on cub50: whether a concept's score follows how often people saw that attribute in each class."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

DISTINCT = 0.9


class Truth(NamedTuple):
    mean: float  # Pearson's r, averaged over concepts
    distinct: int  # concepts left when no two may correlate above DISTINCT


def name_truth(scores: Tensor, labels: Tensor, names: Sequence[str], classes: Sequence[str], folder: Path) -> Truth:
    """`scores` is (test images, concepts), for the concepts that the head uses. A constant column counts as 0."""
    with (folder / "class-attributes.csv").open(encoding="utf-8", newline="") as file:
        table = {row["class"]: row for row in csv.DictReader(file)}
    seen = torch.tensor([[float(table[label][name]) for name in names] for label in classes])
    means = torch.stack([scores[labels == index].mean(0) for index in range(len(classes))])
    alike = _standard(scores).T @ _standard(scores) >= DISTINCT
    kept: list[int] = []
    for concept in range(len(names)):
        if not alike[concept, kept].any():
            kept.append(concept)
    return Truth(float((_standard(means) * _standard(seen)).sum(0).mean()), len(kept))


def _standard(values: Tensor) -> Tensor:
    return normalize(values - values.mean(0), dim=0)
