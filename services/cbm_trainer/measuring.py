"""A head's figures on test images."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.model import ConceptLayer, ScoreMap
from mcbm.context import Context
from mcbm.coverage import covering_count
from mcbm.services.cbm_trainer.calibration import calibration_error, reliability
from mcbm.services.cbm_trainer.head.ncc import ncc, nec
from mcbm.services.cbm_trainer.head.path import Choice
from mcbm.splits import Split


class Scored(NamedTuple):
    scores: Tensor  # (images, concepts)
    labels: Tensor  # (images,)
    black_box: Tensor  # (images,) its predictions


def scored(features: Features, layer: ScoreMap, split: Split, context: Context) -> Scored:
    rows = features.rows(split)
    scores = torch.empty(len(rows), len(layer.bias), device=context.device)
    black_box = torch.empty_like(rows)
    for positions, block in features.matrix.blocks(context.store, rows):
        scores[positions] = layer.scores(layer.logits(block.to(context.device)))
        black_box[positions] = features.black_box_logits(block).argmax(1)
    return Scored(scores, features.labels[rows].to(context.device), black_box.to(context.device))


def curve_point(choice: Choice, test: Scored, tau: float) -> dict[str, Any]:
    head = choice.head
    predicted = torch.addmm(head.bias, test.scores, head.weight.T).argmax(1)
    return {
        "target_ncc": choice.target,
        "ncc": ncc(test.scores, head.weight, tau),
        "nec": nec(head.weight),
        **accuracy(predicted, test.labels),
        "agreement": float((predicted == test.black_box).double().mean()),
        "concepts_used": int(head.weight.any(0).sum()),
        "validation": {"ncc": choice.ncc, "accuracy": choice.accuracy},
        "solver": {"lam": head.lam, "residual": head.residual, "converged": head.converged},
    }


def accuracy(predicted: Tensor, labels: Tensor) -> dict[str, float]:
    right, counts = (predicted == labels).double(), torch.bincount(labels)
    per_class = torch.bincount(labels, right)[counts > 0] / counts[counts > 0]
    return {"accuracy": float(right.mean()), "balanced_accuracy": float(per_class.mean())}


def details(
    features: Features, layer: ConceptLayer, weight: Tensor, bias: Tensor, tau: float, context: Context
) -> dict[str, Any]:
    """For the head that is saved: calibration, fidelity to the black box, its explanations, and counts per class."""
    rows = features.rows("test")
    values, labels = features.matrix.take(context.store, rows), features.labels[rows]
    concept_logits, theirs = layer.logits(values), features.black_box_logits(values)
    scores = layer.scores(concept_logits)
    ours = torch.addmm(bias, scores, weight.T)
    sizes = weight[ours.argmax(1)].mul_(scores).abs_()  # (images, concepts), for the predicted classes
    total, missing = sizes.sum().clamp(min=1e-12), concept_logits <= 0
    typical = torch.where(concept_logits > 0, layer.when_present, layer.when_absent)
    yes_or_no = torch.addmm(bias, layer.scores(typical), weight.T).argmax(1)
    counts = [
        torch.bincount(labels[chosen], minlength=len(features.classes)).tolist()
        for chosen in (labels >= 0, ours.argmax(1) == labels, theirs.argmax(1) == labels)
    ]
    return {
        "model": {
            "calibration_error": calibration_error(ours, labels),
            "reliability": reliability(ours, labels).tolist(),
            "yes_no_accuracy": accuracy(yes_or_no, labels)["accuracy"],
            # The probability that the two give to the same classes: 1 less their total variation distance.
            "fidelity": float(torch.minimum(ours.softmax(1), theirs.softmax(1)).sum(1).mean()),
            "predicted_ncc": float(covering_count(sizes, tau).double().mean()),
            "faint_share": float(sizes[missing & (scores > 0)].sum() / total),
            "absent_share": float(sizes[missing & (scores <= 0)].sum() / total),
        },
        "influence": (sizes.sum(0) / total).tolist(),
        "black_box": {
            **accuracy(theirs.argmax(1), labels),
            "source": features.black_box,
            "saw_validation": features.saw_validation,
            "calibration_error": calibration_error(theirs, labels),
            "reliability": reliability(theirs, labels).tolist(),
        },
        "per_class": [
            {"class": name, "images": images, "right": right, "black_box_right": black_box}
            for name, images, right, black_box in zip(features.classes, *counts, strict=True)
        ],
    }
