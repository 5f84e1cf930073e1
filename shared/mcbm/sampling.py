"""Picking images: for a unit or a concept in the paper's way, and samples that leave out no class."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from mcbm.artifacts.data import Features
from mcbm.artifacts.shards import PlacedMatrix, ShardedMatrix
from mcbm.models.backbone.locator import OBJECT
from mcbm.numerics.matmul import linear
from mcbm.numerics.top_k import TopK
from mcbm.store import Store

_LEAST_PER_CLASS = 50
_INSPECTED_PER_CLASS, _LEAST_INSPECTED, _INSPECTED_TESTS = 20, 200, 256


class Candidates(NamedTuple):
    strong: TopK  # active images, by activation
    near: TopK  # inactive images, by cosine to the strong ones
    random: TopK  # inactive images, in a random order
    active: Tensor  # (columns,) how many images are active


def find_candidates(
    matrix: PlacedMatrix | ShardedMatrix,
    store: Store,
    rows: Tensor,
    activations: Callable[[Tensor], Tensor],
    *,
    columns: int,
    size: int,
    anchors: int,
    generator: torch.Generator,
    device: torch.device,
) -> Candidates:
    """Up to `size` candidates of each kind among `rows`, for each column that `activations` gives on `device`.

    Nearness is the mean cosine to a column's `anchors` strongest images.
    """
    strong, near, random = (TopK(columns, size) for _ in range(3))
    active = torch.zeros(columns, dtype=torch.long)
    for positions, features in matrix.blocks(store, rows):
        values = activations(features.to(device))
        firing = values > 0
        active += firing.sum(0).cpu()
        strong.add(values.masked_fill_(~firing, -torch.inf), rows[positions])
        lots = torch.rand(values.shape, generator=generator).to(device)
        random.add(lots.masked_fill_(firing, -torch.inf), rows[positions])
    found = strong.values[:anchors] > -torch.inf
    owners = torch.arange(columns).expand_as(found)[found]
    centres = None
    for positions, features in matrix.blocks(store, strong.rows[:anchors][found]):
        centres = features.new_zeros(columns, features.shape[-1]) if centres is None else centres
        centres.index_add_(0, owners[positions], _look(features))
    if centres is not None:
        centres = centres.to(device)
        for positions, block in matrix.blocks(store, rows):
            features = block.to(device)
            cosines = linear(_look(features), centres)
            near.add(cosines.masked_fill_(activations(features) > 0, -torch.inf), rows[positions])
    return Candidates(strong, near, random, active)


def _look(features: Tensor) -> Tensor:
    """What images are compared by: their features, or of features by place, the object's. Unit norm."""
    return normalize(features if features.ndim == 2 else features[:, OBJECT], dim=1)


def without(rows: Tensor, taken: Tensor) -> Tensor:
    return rows[~torch.isin(rows, taken)]


def place_in_class(classes: Tensor) -> Tensor:
    """For each of `classes`, how many before it are the same."""
    ordered, positions = classes.sort(stable=True)
    places = torch.empty_like(positions)
    places[positions] = torch.arange(len(classes)) - torch.searchsorted(ordered, ordered)
    return places


def covering_sample(rows: Tensor, classes: Tensor, most: int, least: int = _LEAST_PER_CLASS) -> Tensor:
    """The first `most` rows, and a few more of any class that those hardly show. `classes` is every row's class."""
    return rows[(torch.arange(len(rows)) < most) | (place_in_class(classes[rows]) < least)]


def inspected_sample(features: Features, train: int) -> Tensor:
    """The rows that the helper models look at, rising: images to learn from, and test images for evidence."""
    rows = covering_sample(
        features.rows_to_learn_from, features.labels, max(train, _LEAST_INSPECTED), _INSPECTED_PER_CLASS
    )
    return torch.cat([rows, features.rows("test", _INSPECTED_TESTS)]).sort().values
