"""Learn what training images look like to the backbone, so that others can be flagged."""

import torch
from torch.nn.functional import normalize

from mcbm.artifacts.data import Features
from mcbm.artifacts.familiarity import Familiarity
from mcbm.store import Store

_SAMPLE = 20_000
_SHRINKAGE = 0.1  # of the mean variance, added in every direction
_MARGIN = 1.1  # over the 99th percentile of validation images
# Resizing or compressing an image moves its features about as far in any data set. Where training images are much
# alike that would cross the limit, so the margin times their distance from their centre is at least this.
_LEAST_REACH = 0.55
_WIDEST_MARGIN = 1.5


def measure_familiarity(features: Features, store: Store) -> Familiarity:
    train = features.matrix.take(store, features.rows("train", _SAMPLE))
    validation = features.matrix.take(store, features.rows("validation", _SAMPLE))
    train = normalize(train, dim=1)
    variances, axes = torch.linalg.eigh(train.T.double().cov())
    whitening = (axes / (variances.clamp(min=0) + _SHRINKAGE * variances.mean() + 1e-12).sqrt()).float()
    distances = Familiarity(centre=train.mean(0), whitening=whitening).novelty(validation)
    margin = (_LEAST_REACH / variances.sum().clamp(min=0).sqrt()).clamp(_MARGIN, _WIDEST_MARGIN).item()
    return Familiarity(centre=train.mean(0), whitening=whitening / (margin * distances.quantile(0.99)))
