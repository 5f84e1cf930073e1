"""What reviewing returns."""

from pathlib import Path

from pydantic import BaseModel

from mcbm.artifacts.model import Evidence, Model, Outcome


class Result(BaseModel, frozen=True):
    pass


class Entry(Result, frozen=True):
    """A concept as a reviewer sees it."""

    name: str
    kind: str
    concept_id: int | None = None  # as in explanations; None if it was dropped
    classes: list[str] = []  # those whose score it enters, by the size of its weight
    prevalence: float | None = None  # the share of training images on which the model finds it
    judge: str = ""
    independent: bool = False
    evidence: Evidence | None = None
    doubts: list[str] = []
    dropped: str | None = None  # why the model does not have it


class Summary(Result, frozen=True):
    """One version's figures."""

    validation_accuracy: float
    test_accuracy: float
    ncc: float  # on test images
    concepts: int  # in use
    weak: int  # of those

    @classmethod
    def of(cls, outcome: Outcome, model: Model) -> "Summary":
        figures, used = outcome.metrics["model"], model.head_weight.any(0).tolist()
        return cls(
            validation_accuracy=figures["validation"]["accuracy"],
            test_accuracy=figures["accuracy"],
            ncc=figures["ncc"],
            concepts=sum(used),
            weak=sum(card.weak and use for card, use in zip(model.concepts, used, strict=True)),
        )


class Change(Result, frozen=True):
    """What an edit, or undoing one, did."""

    edit: str
    version: int  # the one that is now current
    before: Summary
    after: Summary
    gained: list[str]  # names that the model did not have before
    lost: dict[str, str]  # names that it no longer has, and why
    notes: list[str]


class Step(Result, frozen=True):
    """A version of a run."""

    version: int
    edit: str
    parent: int | None
    test_accuracy: float
    current: bool
    applied: bool  # whether the current version is this one or grew from it


class Exported(Result, frozen=True):
    sheet: Path
    concepts: list[str]
    images: int
