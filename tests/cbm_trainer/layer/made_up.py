"""Features, units and labels that are small enough to check by eye."""

import torch

from mcbm.artifacts.concepts import Dictionary
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import Labels
from mcbm.artifacts.shards import Matrix, PlacedMatrix, ShardedMatrix
from mcbm.splits import SPLITS

PLACES = ["object", "surroundings", "wing"]


def features(store, values, train):
    """From (images, places, width) `values`. The first `train` images are for training, and the rest for testing."""
    rows = torch.arange(len(values))
    places = [
        ShardedMatrix(shards=[store.save(Matrix(values=part.contiguous()))], sizes=[len(values)])
        for part in values.unbind(1)
    ]
    return Features.model_construct(
        labels=rows % 3,
        splits=torch.where(rows < train, SPLITS.index("train"), SPLITS.index("test")),
        matrix=places[0],
        pooled=PlacedMatrix(places=places),
        place_names=PLACES,
    )


def dictionary(places, width):
    """Unit n is the nth feature at its place."""
    encoder = torch.eye(len(places), width)
    return Dictionary.model_construct(
        encoder=encoder, encoder_bias=torch.zeros(len(places)), place=torch.tensor(places)
    )


def labels(values, rows=None, concept=0, by="model", standing="model", random=True):
    rows = torch.arange(len(values)) if rows is None else torch.tensor(list(rows))
    return Labels(
        concepts=torch.full_like(rows, concept).int(),
        rows=rows.int(),
        targeted=torch.zeros(len(rows), dtype=torch.bool),
        random=torch.full((len(rows),), random),
        values=torch.as_tensor(values).to(torch.int8),
        annotator=by,
        standing=standing,
    )
