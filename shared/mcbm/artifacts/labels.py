"""Which images are asked about which concepts, and the answers."""

from typing import Literal

from torch import Tensor

from mcbm.store import Artifact, Ref

PRESENT, ABSENT, UNLABELLED = 1, 0, -1
LEAST_LABELS = 3  # of each answer

LEAST_SUPPORT = 0.5  # the share of the images where a concept is found on which its phrase must be seen
_SCEPTICISM = 1.0  # imagined images on which it is not, so that a handful of images cannot carry a name

Standing = Literal["person", "model", "lay model"]
"""Who labelled: `lay model` is a general image-text model on images that take a specialist to judge."""


def has_both_answers(labels: Tensor) -> Tensor:
    """(concepts,) from ternary (images, concepts): whether there is anything to learn from, or to judge by."""
    return ((labels == PRESENT).sum(0) >= LEAST_LABELS) & ((labels == ABSENT).sum(0) >= LEAST_LABELS)


def support(strength: Tensor, labels: Tensor) -> Tensor:
    """(detectors, phrases): how much of what each detector finds shows each phrase.

    `strength` is (images, detectors), 0 where nothing is found, and `labels` ternary (images, phrases). An image counts
    as much as it would in an explanation. An unsure answer is no support.
    """
    found = (strength > 0).sum(0)[:, None]
    share = strength.T @ (labels == PRESENT).to(strength) / strength.sum(0)[:, None].clamp(min=1e-12)
    return share * found / (found + _SCEPTICISM)


def clarity(labels: Tensor, asked: Tensor) -> tuple[Tensor, Tensor]:
    """Per concept: how often a possible yes was a definite one, and the same for no.

    An image-text model that cannot see a thing gives it many close calls, or makes it its answer by default.
    """
    present, absent, unsure = (((labels == value) & asked).sum(0) for value in (PRESENT, ABSENT, UNLABELLED))
    return present / (present + unsure).clamp(min=1), absent / (absent + unsure).clamp(min=1)


class Questions(Artifact):
    """Pairs of a concept and an image to be labelled: one independent shard of the annotator's work."""

    concepts: Tensor  # (pairs,) index into `Concepts.concepts`
    rows: Tensor  # (pairs,)
    targeted: Tensor  # (pairs,) drawn by the concept's activation, as in the paper
    random: Tensor  # (pairs,) part of a uniform sample of its split. A pair may be both


class Questionnaire(Artifact):
    shards: list[Ref[Questions]]


class Labels(Questions):
    values: Tensor  # (pairs,) PRESENT, ABSENT or UNLABELLED
    degrees: Tensor | None = None  # (pairs,) the probability behind each value, from an annotator that has one
    annotator: str  # the model that gave them, or the file that they came from
    standing: Standing = "model"


def some_of(shard: Labels, chosen: Tensor) -> Labels:
    """The pairs where `chosen`, (pairs,), is true."""
    return shard.model_copy(update={name: value[chosen] for name, value in shard if isinstance(value, Tensor)})
