"""Whether a concept has earned its name.

The checks use out-of-fold and validation images. Test images only ever give the evidence that is reported.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.labels import (
    ABSENT,
    LEAST_SUPPORT,
    PRESENT,
    UNLABELLED,
    Standing,
    clarity,
    has_both_answers,
    support,
)
from mcbm.artifacts.model import Evidence
from mcbm.services.cbm_trainer.layer.evidence import average_precision, beats_chance, roc_auc, within_class_auc

LAY_DOUBT = "only a general model has judged it, on images that take a specialist"

_PASS, _SOUND = 0.7, 0.8  # ROC-AUC to be kept, and to be kept without a doubt
_SECOND_OPINION = 0.1  # how much lower both are against another model, which makes mistakes of its own
_CLEAR_YES, _CLEAR_NO = 0.33, 0.7
_ONE_CLASS = 0.9
_WITHIN_CLASS = 0.6
_CONTRADICTIONS = 8  # images on which a person who only ever gives one answer disagrees with the model


class Opinion(NamedTuple):
    """One judge's answers about a group of concepts."""

    judge: str
    standing: Standing
    independent: Tensor  # (concepts,)
    values: Tensor  # (images, concepts), ternary
    asked: Tensor  # (images, concepts)
    random: Tensor  # (images, concepts) part of a uniform sample


class Finding(NamedTuple):
    """One judge's view of one concept."""

    judge: str
    standing: Standing
    independent: bool
    strength: float  # higher for the better supported of two concepts
    support: float  # the share of the images where it is found that show it
    failure: str | None
    doubts: list[str]
    evidence: Evidence


def examine(logits: Tensor, opinion: Opinion, classes: Tensor, test: Tensor) -> list[Finding | None]:
    """Judge (images, concepts) logits that did not learn from these labels. None where the judge has no say.

    `classes` and `test`, (images,), give each image's class and whether it is a test image.
    """
    scores, labels, kinds = logits[~test], opinion.values[~test], classes[~test]
    auc, enough, asked = roc_auc(scores, labels), has_both_answers(labels), opinion.asked[~test]
    significant, within = beats_chance(auc, labels), within_class_auc(scores, labels, kinds)
    present = labels == PRESENT
    # A person who never sees the thing where the model does leaves no AUC to compute, and has still judged it.
    mistaken = ((labels != UNLABELLED) & ((scores > 0) != present)).sum(0)
    heard = enough | ((mistaken >= _CONTRADICTIONS) & (opinion.standing == "person"))
    clear_yes, clear_no = clarity(labels, asked)
    unsure = (clear_yes < _CLEAR_YES) | (clear_no < _CLEAR_NO)
    by_class = torch.zeros(int(classes.max()) + 1, labels.shape[1]).index_add_(0, kinds, present.float())
    confined = by_class.amax(0) >= _ONE_CLASS * by_class.sum(0)
    strength = average_precision(scores, labels.masked_fill(asked & (labels == UNLABELLED), ABSENT)).nan_to_num()
    # An unsure model lends no support, but a person's blank is no answer.
    answered = opinion.values != UNLABELLED if opinion.standing == "person" else opinion.asked
    supports = support(scores.relu() * answered[~test], labels).diagonal().tolist()
    tested = (opinion.random & answered)[test]
    evidence = _evidence(logits[test], opinion.values[test].masked_fill(~tested, UNLABELLED), tested, classes[test])

    findings: list[Finding | None] = []
    for index in range(logits.shape[1]):
        independent, value = bool(opinion.independent[index]), float(auc[index])
        if not asked[:, index].any() or (independent and not heard[index]):
            findings.append(None)
            continue
        allowance = _SECOND_OPINION if independent and opinion.standing != "person" else 0
        failure, doubts = None, []
        if not enough[index]:
            failure = f"{opinion.judge} gives the same answer about this name on almost every image"
        elif value < _PASS - allowance or not (significant[index] or independent):
            failure = f"its score does not follow the labels of {opinion.judge} (AUC {value:.2f})"
        elif value < _SOUND - allowance:
            doubts.append(f"its score follows the labels only loosely (AUC {value:.2f})")
        elif not significant[index]:
            doubts.append("too few labels support it")
        if opinion.standing == "lay model":
            doubts.append(LAY_DOUBT)
        if opinion.standing != "person" and unsure[index]:
            doubts.append("the labeller was often unsure of it")
        if confined[index] and not within[index] >= _WITHIN_CLASS:
            doubts.append("it cannot be told apart from a detector of one class")
        findings.append(
            Finding(
                opinion.judge,
                opinion.standing,
                independent,
                float(strength[index]),
                supports[index],
                failure,
                doubts,
                evidence[index],
            )
        )
    return findings


def by_support(finding: Finding) -> Finding:
    """The default recipe's verdict on a model's labels: a name is shown without a doubt, or not at all.

    How closely a score follows its teacher says little about truth. How often its phrase is seen at its place does.
    """
    if finding.standing == "person":
        return finding
    failure = LAY_DOUBT if finding.standing == "lay model" else finding.failure
    return finding._replace(failure=failure or unsupported(finding.judge, finding.support), doubts=[])


def unsupported(judge: str, share: float) -> str | None:
    if share >= LEAST_SUPPORT:
        return None
    return f"it is too seldom seen where the model finds it ({share:.0%} of those images, by {judge})"


def _evidence(scores: Tensor, labels: Tensor, asked: Tensor, classes: Tensor) -> list[Evidence]:
    present, found = labels == PRESENT, (scores > 0) & asked
    columns = {
        "present": present.sum(0),
        "absent": (labels == ABSENT).sum(0),
        "auc": roc_auc(scores, labels),
        "average_precision": average_precision(scores, labels),
        "within_class_auc": within_class_auc(scores, labels, classes),
        "found": found.sum(0),
        "precision": (found & present).sum(0) / found.sum(0),
    }
    rows = zip(*(map(known, column.tolist()) for column in columns.values()), strict=True)
    return [Evidence.model_validate(dict(zip(columns, row, strict=True))) for row in rows]


def known(value: float) -> float | None:
    return None if math.isnan(value) else value
