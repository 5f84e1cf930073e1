"""Which images each concept is labelled on.

As in the paper, half are active: above the 95th percentile of the concept's positive activations, or the strongest
if those are too few. Half are inactive: the nearest to the active ones, and random ones. Both halves are stratified
by class, which is the only use that labelling makes of classes.
"""

from functools import partial

import torch
from torch import Tensor

from mcbm.artifacts.concepts import Concepts, concept_activations
from mcbm.artifacts.data import Features
from mcbm.context import Context
from mcbm.sampling import Candidates, find_candidates, place_in_class, without
from mcbm.splits import Split

SHARES: dict[Split, float] = {"train": 0.7, "validation": 0.1, "test": 0.2}
POOL = 2  # candidates kept for each image that is needed, so that stratifying has a choice
_ANCHORS = 25


def concept_candidates(
    features: Features, named: Concepts, split: Split, size: int, generator: torch.Generator, context: Context
) -> Candidates:
    rows, dictionary = features.rows(split), context.store.load(named.dictionary).to(context.device)
    return find_candidates(
        features.inputs,
        context.store,
        rows,
        partial(concept_activations, dictionary=dictionary, concepts=named.concepts),
        columns=len(named.concepts),
        size=min(len(rows), size),
        anchors=_ANCHORS,
        generator=generator,
        device=context.device,
    )


def targeted_sample(found: Candidates, column: int, size: int, classes: Tensor) -> Tensor:
    """Up to `size` rows for one concept. `classes` is every row's class."""
    half = size // 2
    strong = found.strong.of(column)
    active = stratified(strong[: max(half, int(0.05 * found.active[column]))], half, classes)
    wanted = max(len(active), 2)
    near = stratified(found.near.of(column)[: POOL * (wanted // 2)], wanted // 2, classes)
    random = stratified(without(found.random.of(column), near), wanted - len(near), classes)
    return torch.cat([active, near, random])


def stratified(ranked: Tensor, count: int, classes: Tensor) -> Tensor:
    """`count` of the `ranked` rows: the best of each class, then the second best of each, and so on."""
    return ranked[place_in_class(classes[ranked]).argsort(stable=True)[:count]]
