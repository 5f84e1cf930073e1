"""What reviewing returns."""

from pathlib import Path

from pydantic import BaseModel

from mcbm.artifacts.model import Evidence, Model, Outcome


class Result(BaseModel, frozen=True):
    pass


class Entry(Result, frozen=True):
    """A concept as a reviewer sees it."""

    name: str
    phrase: str | None  # what it claims to see; None if it is unnamed. Several concepts may share one
    suggestion: str | None = None  # of an unnamed concept: a guess that could not be supported
    kind: str
    place: str = ""  # where it looks, if that has a name
    support: float | None = None  # the share of the images where it is found that show its phrase or suggestion
    concept_id: int | None = None  # as in explanations; None if it was dropped
    classes: list[str] = []  # those whose score it enters, by the size of its weight
    prevalence: float | None = None  # the share of training images on which the model finds it
    judge: str = ""
    independent: bool = False
    evidence: Evidence | None = None
    doubts: list[str] = []  # why it is weak, or why its suggestion is withheld
    dropped: str | None = None  # why the model does not have it


class Summary(Result, frozen=True):
    """One version's figures."""

    validation_accuracy: float
    test_accuracy: float
    ncc: float  # on test images
    concepts: int  # in use
    weak: int  # of those
    unnamed: int  # of those
    named_share: float  # of the explanations' contributions, on test images

    @classmethod
    def of(cls, outcome: Outcome, model: Model) -> "Summary":
        figures, used = outcome.metrics["model"], model.head_weight.any(0).tolist()
        return cls(
            validation_accuracy=figures["validation"]["accuracy"],
            test_accuracy=figures["accuracy"],
            ncc=figures["ncc"],
            concepts=sum(used),
            weak=sum(card.weak and use for card, use in zip(model.concepts, used, strict=True)),
            unnamed=sum(card.phrase is None and use for card, use in zip(model.concepts, used, strict=True)),
            named_share=figures.get("named_share", 1.0),  # release 0.1.0 named every concept
        )


class Change(Result, frozen=True):
    """What an edit, or undoing one, did."""

    edit: str
    version: int  # the one that is now current
    before: Summary
    after: Summary
    gained: list[str]  # phrases that it did not have before
    lost: dict[str, str]  # phrases that it no longer has, and why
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
