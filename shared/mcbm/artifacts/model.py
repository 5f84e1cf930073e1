"""The trained model and its figures."""

from typing import Any, Literal

import torch
from pydantic import BaseModel
from torch import Tensor

from mcbm.artifacts.familiarity import Familiarity
from mcbm.backbone.spec import BackboneSpec
from mcbm.settings import Precision
from mcbm.store import Artifact, Ref


class ScoreMap(Artifact):
    """Features to concept logits to scores. A concept is present where its logit is above 0."""

    weight: Tensor  # (concepts, width)
    bias: Tensor  # (concepts,)
    mean: Tensor  # (concepts,) of the logits, on training images
    std: Tensor

    def logits(self, features: Tensor) -> Tensor:
        """(images, width) to (images, concepts), in the features' type."""
        return torch.addmm(self.bias.to(features), features, self.weight.to(features).T)

    def scores(self, logits: Tensor) -> Tensor:
        """(images, concepts): what the head multiplies by its weights."""
        return (logits - self.mean.to(logits)) / self.std.to(logits)


class ConceptCard(BaseModel, frozen=True):
    """What a model knows about one of its concepts."""

    name: str
    kind: str
    source: int  # index into `Concepts.concepts`
    prevalence: float  # the share of training images on which the model finds it
    auc: float | None  # ROC-AUC against the annotator's labels on test images; None where one answer never came
    weak: bool = False  # the evidence that it means what its name says is weak


class ConceptLayer(ScoreMap):
    when_present: Tensor  # (concepts,) the mean logit where it is present, which an intervention sets
    when_absent: Tensor
    concepts: list[ConceptCard]
    annotators: list[str]


class Model(ConceptLayer, Familiarity):
    """Everything that a prediction needs. It refers to no other artifact, and holds no training image."""

    classes: list[str]
    head_weight: Tensor  # (classes, concepts), scaled so that the softmax of the logits is calibrated
    head_bias: Tensor  # (classes,)
    tau: float
    backbone: BackboneSpec
    backbone_blob: bytes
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


class Outcome(Artifact):
    """What a run ends with."""

    model: Ref[Model]
    gallery: Ref[Gallery]
    metrics: dict[str, Any]  # the contents of metrics.json
