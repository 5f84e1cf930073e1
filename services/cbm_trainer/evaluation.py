"""Heads' figures on test images, which are visited a block at a time."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import ConceptLayer, ScoreMap
from mcbm.context import Context
from mcbm.numerics.coverage import covering_count
from mcbm.numerics.matmul import linear
from mcbm.services.cbm_trainer.calibration import calibration_error, reliability
from mcbm.services.cbm_trainer.head.ncc import ncc, nec, predicted_length
from mcbm.services.cbm_trainer.head.path import Choice


class Scored(NamedTuple):
    scores: Tensor  # (images, concepts)
    labels: Tensor  # (images,)


class _Block(NamedTuple):
    logits: Tensor  # (images, concepts)
    black_box: Tensor  # (images, classes) its logits


def scored(features: Features, layer: ScoreMap, rows: Tensor, context: Context) -> Scored:
    layer, scores = layer.to(context.device), torch.empty(len(rows), len(layer.bias), device=context.device)
    for positions, block in features.inputs.blocks(context.store, rows):
        scores[positions] = layer.scores(layer.logits(block.to(context.device)))
    return Scored(scores, features.labels[rows].to(context.device))


def _test_blocks(features: Features, layer: ScoreMap, context: Context) -> Iterator[_Block]:
    """In the order of the rows. The layer is on the device."""
    store, rows = context.store, features.rows("test")
    black_box = torch.cat([features.black_box_logits(block) for _, block in features.matrix.blocks(store, rows)])
    for positions, block in features.inputs.blocks(store, rows):
        yield _Block(layer.logits(block.to(context.device)), black_box[positions].to(context.device))


def curve(
    choices: Sequence[Choice], features: Features, layer: ScoreMap, tau: float, context: Context
) -> list[dict[str, Any]]:
    layer, labels = layer.to(context.device), features.labels[features.rows("test")]
    heads, counts, predictions = [choice.head for choice in choices], [0] * len(choices), []
    lengths = [0.0] * len(choices)
    for block in _test_blocks(features, layer, context):
        scores = layer.scores(block.logits)
        logits = [block.black_box, *(linear(scores, head.weight, head.bias) for head in heads)]
        predictions.append(torch.stack([part.argmax(1) for part in logits]).cpu())
        for index, head in enumerate(heads):  # as whole numbers, so that the mean is exact
            counts[index] += round(ncc(scores, head.weight, tau) * len(scores) * len(head.weight))
            lengths[index] += predicted_length(scores, head.weight, head.bias, tau) * len(scores)
    black_box, *ours = torch.cat(predictions, 1)
    return [
        {
            "target_ncc": choice.target,
            "ncc": count / (len(labels) * len(head.weight)),
            "predicted_ncc": round(length) / len(labels),
            "nec": nec(head.weight),
            **accuracy(predicted, labels),
            "agreement": float((predicted == black_box).double().mean()),
            "concepts_used": int(head.weight.any(0).sum()),
            "validation": {"ncc": choice.ncc, "accuracy": choice.accuracy},
            "solver": {"lam": head.lam, "residual": head.residual, "converged": head.converged},
        }
        for choice, head, count, length, predicted in zip(choices, heads, counts, lengths, ours, strict=True)
    ]


def accuracy(predicted: Tensor, labels: Tensor) -> dict[str, float]:
    right, counts = (predicted == labels).double(), torch.bincount(labels)
    per_class = torch.bincount(labels, right)[counts > 0] / counts[counts > 0]
    return {"accuracy": float(right.mean()), "balanced_accuracy": float(per_class.mean())}


def details(
    features: Features, layer: ConceptLayer, weight: Tensor, bias: Tensor, tau: float, context: Context
) -> dict[str, Any]:
    """For the head that is saved: calibration, fidelity to the black box, its explanations, and counts per class."""
    layer, labels = layer.to(context.device), features.labels[features.rows("test")]
    images, influence = [], torch.zeros(len(layer.bias), dtype=torch.float64)
    named = torch.tensor([card.phrase is not None for card in layer.concepts], device=context.device)
    for block in _test_blocks(features, layer, context):
        scores, missing = layer.scores(block.logits), block.logits <= 0
        ours, theirs = linear(scores, weight, bias).double().softmax(1), block.black_box.double().softmax(1)
        sizes = weight[ours.argmax(1)].mul_(scores).abs_()  # (images, concepts), for the predicted classes
        influence += sizes.sum(0).cpu()
        columns = (
            *ours.max(1),
            *theirs.max(1),
            # The probability that the two give to the same classes: 1 less their total variation distance.
            torch.minimum(ours, theirs).sum(1),
            _named_share(sizes, named, tau),
            (sizes * (missing & (scores > 0))).sum(1),
            (sizes * (missing & (scores <= 0))).sum(1),
        )
        images.append([column.cpu() for column in columns])
    our_confidence, ours, their_confidence, theirs, fidelity, named_shares, faint, absent = map(
        torch.cat, zip(*images, strict=True)
    )
    total = influence.sum().clamp(min=1e-12)
    counts = [
        torch.bincount(labels[chosen], minlength=len(features.classes)).tolist()
        for chosen in (labels >= 0, ours == labels, theirs == labels)
    ]
    return {
        "model": {
            **_calibration(our_confidence, ours == labels),
            "fidelity": float(fidelity.mean()),
            "named_share": float(named_shares.nanmean().nan_to_num()),
            "faint_share": float(faint.sum() / total),
            "absent_share": float(absent.sum() / total),
        },
        "influence": (influence / total).tolist(),
        "black_box": {
            **accuracy(theirs, labels),
            "source": features.black_box,
            "saw_validation": features.saw_validation,
            **_calibration(their_confidence, theirs == labels),
        },
        "per_class": [
            {"class": name, "images": images, "right": right, "black_box_right": black_box}
            for name, images, right, black_box in zip(features.classes, *counts, strict=True)
        ],
    }


def _named_share(sizes: Tensor, named: Tensor, tau: float) -> Tensor:
    """Of the size of each image's listed contributions, (images,). NaN where none is listed."""
    ordered, concepts = sizes.double().sort(dim=1, descending=True, stable=True)
    listed = ordered * (torch.arange(sizes.shape[1], device=sizes.device) < covering_count(sizes, tau)[:, None])
    return (listed * named[concepts]).sum(1) / listed.sum(1)


def _calibration(confidence: Tensor, right: Tensor) -> dict[str, Any]:
    table = reliability(confidence, right)
    return {"calibration_error": calibration_error(table), "reliability": table.tolist()}
