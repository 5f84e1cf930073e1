"""Example images of each concept."""

from itertools import accumulate

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import ConceptLayer, Gallery
from mcbm.store import Store

_EXAMPLES = 6


def choose_gallery(features: Features, scores: Tensor, layer: ConceptLayer, store: Store) -> Gallery:
    """The training images with the highest `scores`, (images, concepts), among those where a concept is present."""
    values, places = scores.topk(min(_EXAMPLES, len(scores)), dim=0)
    present = (values.cpu() > layer.scores(torch.zeros(1, len(layer.concepts)))).T
    rows, files = features.rows("train")[places.cpu().T[present]].unique(return_inverse=True)
    jpegs = features.thumbnails.jpegs(store, rows)
    return Gallery(
        jpegs=b"".join(jpegs),
        bounds=[0, *accumulate(map(len, jpegs))],
        images=[part.tolist() for part in files.split(present.sum(1).tolist())],
    )
