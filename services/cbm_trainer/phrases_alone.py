"""What the words of the explanations are worth: the accuracy of a reader who is told only which phrases were found."""

from collections.abc import Sequence

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import ScoreMap
from mcbm.context import Context
from mcbm.numerics.softmax_regression import SoftmaxRegression
from mcbm.sampling import covering_sample

_IMAGES = 60_000
_DECAY, _ITERATIONS = 1e-3, 100


def yes_no_accuracy(features: Features, layer: ScoreMap, phrases: Sequence[str | None], context: Context) -> float:
    """On test images, of a dense head that learns the black box's answers from each phrase's yes or no.

    `phrases` has one for each concept, or None to leave it out. A phrase is found where any of its concepts is.
    """
    store, device, layer = context.store, context.device, layer.to(context.device)
    columns = {phrase: column for column, phrase in enumerate(dict.fromkeys([None, *phrases]))}
    owners = torch.tensor([columns[phrase] for phrase in phrases], device=device)

    def found(rows: Tensor) -> Tensor:
        parts = []
        for _, block in features.inputs.blocks(store, rows):
            present = (layer.logits(block.to(device)) > 0).float()
            parts.append(present.new_zeros(len(block), len(columns)).index_add_(1, owners, present).clamp_(max=1))
        return torch.cat(parts).index_fill_(1, owners.new_zeros(1), 0)

    train, test = covering_sample(features.rows("train"), features.labels, _IMAGES), features.rows("test")
    answers = features.black_box_logits(features.matrix.take(store, train)).argmax(1).to(device)
    start = torch.zeros(len(features.classes), len(columns) + 1, device=device)
    head = SoftmaxRegression([(found(train), answers)], len(start)).fit(start, _DECAY, _ITERATIONS).coefficients
    predicted = (found(test) @ head[:, :-1].T + head[:, -1]).argmax(1).cpu()
    return float((predicted == features.labels[test]).double().mean())
