"""The paper's pruning: drop rare units for as long as the black box does not miss them."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor
from torch.nn.functional import cross_entropy

from mcbm.services.sae_trainer.training import Sae


class Validation(NamedTuple):
    features: Tensor  # (images, width)
    labels: Tensor  # (images,)
    black_box: Callable[[Tensor], Tensor]  # features to logits

    def recovered_loss(self, reconstructed: Tensor) -> float:
        """1 where the black box does as well as on the real features, 0 where it does as badly as on zeros."""
        zero, original, ours = (
            float(cross_entropy(self.black_box(features), self.labels))
            for features in (self.features * 0, self.features, reconstructed)
        )
        return (zero - ours) / max(zero - original, 1e-6)


def prune(sae: Sae, counts: Tensor, validation: Validation, *, min_images: int, tolerance: float) -> Tensor:
    """The units to keep, given how many training images each is active on, (units,).

    Units under `min_images` always go. The bar then rises while the recovered loss stays within `tolerance` of
    the unpruned autoencoder's.
    """
    activations = sae.encode(validation.features)
    reconstructed = sae.decode(activations)
    floor = validation.recovered_loss(reconstructed) - tolerance
    bars = counts[counts >= min_images].unique().tolist()
    bars = bars[:: len(bars) // 200 + 1]  # each trial costs a pass of the black box
    chosen, removed = min_images, 0
    for bar in bars:
        leaving = (counts >= removed) & (counts < bar)
        reconstructed -= activations[:, leaving] @ sae.decoder[leaving]
        if validation.recovered_loss(reconstructed) < floor:
            break
        chosen = removed = bar
    return (counts >= chosen).nonzero()[:, 0]
