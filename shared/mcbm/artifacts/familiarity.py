"""How far an image is from those that a model was trained on."""

from torch import Tensor
from torch.nn.functional import normalize

from mcbm.store import Artifact


class Familiarity(Artifact):
    centre: Tensor  # (width,) of the training features, each scaled to unit norm
    whitening: Tensor  # (width, width), scaled so that the limit of the familiar is at distance 1

    def novelty(self, features: Tensor) -> Tensor:
        """(images, width) to (images,): a Mahalanobis distance. Above 1, an image is unlike the training data."""
        return ((normalize(features.float(), dim=1) - self.centre) @ self.whitening).square().sum(1).sqrt()
