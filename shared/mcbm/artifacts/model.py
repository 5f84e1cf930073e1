"""The trained model and its figures."""

from typing import Any, Literal, Self

from pydantic import BaseModel, Field, model_validator
from torch import Tensor

from mcbm.artifacts.familiarity import Familiarity
from mcbm.models.backbone.locator import by_place
from mcbm.models.backbone.spec import BackboneSpec
from mcbm.settings.run import Precision
from mcbm.store import Artifact, Ref
from mcbm.store.artifact import added


class ScoreMap(Artifact):
    """Features to concept logits to scores. A concept is present where its logit is above 0."""

    weight: Tensor  # (concepts, width)
    bias: Tensor  # (concepts,)
    mean: Tensor  # (concepts,) of the logits on training images; with places, 0, so that only what is found scores
    std: Tensor  # with places, the typical logit where the concept is found
    floor: float | None = None  # for rectified scores, the z-value at and under which the score is 0
    place: Tensor | None = added()  # (concepts,) the one that each reads

    def logits(self, features: Tensor) -> Tensor:
        """`Features.inputs` to (images, concepts), in their type."""
        return by_place(features, self.weight.to(features), self.bias.to(features), self.place)

    def scores(self, logits: Tensor) -> Tensor:
        """(images, concepts): what the head multiplies by its weights."""
        normalised = (logits - self.mean.to(logits)).div_(self.std.to(logits))
        return normalised if self.floor is None else normalised.sub_(self.floor).relu_()


class Evidence(BaseModel, frozen=True):
    """How well a concept's score agrees with its judge on a random sample of test images. None where unmeasurable."""

    present: int
    absent: int
    auc: float | None
    average_precision: float | None
    within_class_auc: float | None  # near 0.5 for a class detector under another name
    found: int = 0  # images on which the model finds it
    precision: float | None = None  # the share of those on which the judge sees its phrase


class ConceptCard(BaseModel, frozen=True):
    """What a model knows about one of its concepts."""

    name: str
    phrase: str | None  # what it claims to see; None if it is unnamed. Several concepts may share one
    kind: str
    source: int | None  # index into `Concepts.concepts` of its phrase, or of the one that was withheld
    unit: int | None = None  # the autoencoder's unit that it is, unless it learnt from its phrase's labels
    place: str = ""  # where it looks, if that has a name
    suggestion: str | None = None  # of an unnamed concept, the phrase that could not be supported
    support: float | None = None  # the share of the training images where it is found that show that phrase
    prevalence: float  # the share of training images on which the model finds it
    auc: float | None  # against its annotator, on test images drawn as in the paper
    judge: str = ""  # whose labels the evidence rests on
    independent: bool = False  # whether that is a person, or another model than the one that it learnt from
    evidence: Evidence | None = None
    weak: bool = False
    doubts: list[str] = []  # why it is weak, or why its phrase is withheld

    @model_validator(mode="before")
    @classmethod
    def _named_unless_told(cls, values: Any) -> Any:
        """In release 0.1.0, every concept's name was its phrase."""
        return {"phrase": values.get("name"), **values} if isinstance(values, dict) else values


class Dropped(BaseModel, frozen=True):
    name: str
    source: int
    cause: Literal["banned", "too few labels", "failed", "duplicate"]
    reason: str
    twin: int | None = None  # for a duplicate, the `source` of the concept that was kept instead


class ConceptLayer(ScoreMap):
    when_present: Tensor  # (concepts,) the mean logit where it is present, which an intervention sets
    when_absent: Tensor
    concepts: list[ConceptCard]
    dropped: list[Dropped] = Field(default_factory=list)
    annotators: list[str]

    def only(self, kept: Tensor) -> Self:
        """With the concepts that `kept`, (concepts,), marks."""
        tensors = {
            name: value[kept] for name in ConceptLayer.model_fields if isinstance(value := getattr(self, name), Tensor)
        }
        cards = [card for card, keep in zip(self.concepts, kept.tolist(), strict=True) if keep]
        return self.model_copy(update=tensors | {"concepts": cards})


class Model(ConceptLayer, Familiarity):
    """Everything that a prediction needs. It refers to no other artifact, and holds no training image."""

    classes: list[str]
    head_weight: Tensor  # (classes, concepts), scaled so that the softmax of the logits is calibrated
    head_bias: Tensor  # (classes,)
    tau: float
    backbone: BackboneSpec
    backbone_blob: bytes
    locator: bytes | None = added()
    precision: Precision  # in which the training features were computed
    black_box: Literal["checkpoint", "probe"]
    black_box_weight: Tensor  # (classes, width)
    black_box_bias: Tensor  # (classes,)


class Gallery(Artifact):
    """Each concept's clearest training images. They are the user's photos, so they are kept apart from the model."""

    jpegs: bytes  # one file after another
    bounds: list[int]  # where each file starts, then where the last one ends
    images: list[list[int]]  # for each concept, its files, clearest first

    def of(self, concept: int) -> list[bytes]:
        return [self.jpegs[self.bounds[index] : self.bounds[index + 1]] for index in self.images[concept]]


class Figures(Artifact):
    values: dict[str, Any]


class Outcome(Artifact):
    """What a run ends with."""

    model: Ref[Model]
    gallery: Ref[Gallery]
    metrics: dict[str, Any]  # the contents of metrics.json
