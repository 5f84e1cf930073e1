"""The paper's pruning: drop rare units for as long as the black box does not miss them."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from mcbm.artifacts.data import Features
from mcbm.context import Context
from mcbm.services.sae_trainer.autoencoder import Firings, Sae

_IMAGES = 8192
_BARS = 200  # the most that are tried


class Validation:
    """Held-out features, (images, width), their labels, and the black box's linear head from features to logits."""

    def __init__(self, features: Tensor, labels: Tensor, black_box: Callable[[Tensor], Tensor]) -> None:
        self.features, self.labels, self.black_box = features, labels, black_box
        self.at_zero = black_box(features.new_zeros(1, features.shape[1]))
        self._worst = float(cross_entropy(self.at_zero.expand(len(labels), -1), labels))
        self._best = float(cross_entropy(black_box(features), labels))

    def losses(self, logits: Tensor, images: Tensor | slice = slice(None)) -> Tensor:
        return cross_entropy(logits, self.labels[images], reduction="none")

    def recovered_loss(self, losses: Tensor) -> float:
        """1 where the black box does as well as on the real features, 0 where it does as badly as on zeros."""
        return (self._worst - float(losses.mean())) / max(self._worst - self._best, 1e-6)

    def figures(self, reconstructed: Tensor, mean: Tensor) -> dict[str, float]:
        """The fields of `SaeHealth` that a reconstruction of the features decides. `mean` is the training features'."""
        logits, variance = self.black_box(reconstructed), (self.features - mean).square().sum().clamp(min=1e-12)
        return {
            "explained_variance": float(1 - (self.features - reconstructed).square().sum() / variance),
            "recovered_loss": self.recovered_loss(self.losses(logits)),
            "accuracy": float((logits.argmax(1) == self.labels).float().mean()),
        }


def validation_of(features: Features, context: Context) -> Validation:
    rows = features.rows("validation", _IMAGES)
    values = features.matrix.take(context.store, rows)
    return Validation(values.to(context.device), features.labels[rows].to(context.device), features.black_box_logits)


def prune(
    sae: Sae, counts: Tensor, validation: Validation, firings: Firings, *, min_images: int, tolerance: float
) -> tuple[Tensor, float]:
    """The units to keep, and the recovered loss before pruning.

    `counts`, (units,), says how many training images each unit is active on, and `firings` are the validation images'.
    Units under `min_images` always go. The bar then rises while the recovered loss stays within `tolerance` of
    the unpruned autoencoder's.
    """
    # The head is linear, so a unit that leaves only takes its own share out of the logits of the images it fired on.
    effects = validation.black_box(sae.decoder) - validation.at_zero
    logits = firings.times(effects, len(validation.labels)) + validation.black_box(sae.decoder_bias[None])
    losses = validation.losses(logits)
    unpruned = validation.recovered_loss(losses)
    bars = counts[counts >= min_images].unique().tolist()
    popularity = counts[firings.units]
    chosen, removed = min_images, 0
    for bar in bars[:: len(bars) // _BARS + 1]:
        leaving = firings.select(((popularity >= removed) & (popularity < bar)).nonzero()[:, 0])
        images, places = torch.unique_consecutive(leaving.images, return_inverse=True)
        logits[images] = changed = logits[images] - leaving._replace(images=places).times(effects, len(images))
        losses[images] = validation.losses(changed, images)
        if validation.recovered_loss(losses) < unpruned - tolerance:
            break
        chosen = removed = bar
    return (counts >= chosen).nonzero()[:, 0], unpruned
