"""Units, and the concepts that name them."""

import torch
from pydantic import BaseModel
from torch import Tensor

from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.models.backbone.locator import by_place
from mcbm.store import Artifact, Ref
from mcbm.store.artifact import added


class SaeHealth(BaseModel, frozen=True):
    """Measured on validation images, after pruning unless said otherwise."""

    units_trained: int
    units_kept: int
    active_units: float  # L0: the mean number of active units per image
    penalty: float  # the λ that the steering settled on, for features scaled to unit variance
    explained_variance: float
    recovered_loss: float
    recovered_loss_unpruned: float
    accuracy: float  # of the black box's head on reconstructed features


class Dictionary(Artifact):
    """The units that survived pruning."""

    encoder: Tensor  # (units, width)
    encoder_bias: Tensor  # (units,), with the decoder's bias folded in
    decoder: Tensor  # (units, width), unit norm; with places, what a unit's activation adds to the pooled features
    peak: Tensor  # (units,) the 95th percentile of each unit's positive training activations
    health: SaeHealth
    place: Tensor | None = added()  # (units,) the one that each reads

    def activations(self, features: Tensor, units: Tensor | slice = slice(None)) -> Tensor:
        """`Features.inputs` to (images, units), with each unit scaled so that its peak is 1."""
        place = None if self.place is None else self.place[units]
        return by_place(features, self.encoder[units], self.encoder_bias[units], place).relu_().div_(self.peak[units])


class Concept(BaseModel, frozen=True):
    name: str
    units: list[int]
    kind: str = ""  # colour, shape, setting and so on, where the namer knows
    phrase: int | None = None  # its place in the phrasebook
    place: int | None = added()  # the one that its phrase speaks of, where the namer knows
    banned: bool = False  # by a reviewer. It stays in the list, because labels refer to concepts by position
    renamed: bool = False  # by a reviewer, after it was labelled
    merged: bool = False  # by a reviewer: its labels say whether any of several other concepts is present


class Concepts(Artifact):
    concepts: list[Concept]
    dictionary: Ref[Dictionary]
    namer: str  # the model that gave the names
    phrasebook: Ref[Phrasebook] | None = None  # what the local annotator needs to label them
    banned_units: list[int] = added([])  # by a reviewer
    phrases_only: bool = added(False)  # no unit becomes a concept of its own

    @property
    def names(self) -> list[str]:
        return [concept.name for concept in self.concepts]


def concept_activations(features: Tensor, dictionary: Dictionary, concepts: list[Concept]) -> Tensor:
    """(images, len(concepts)): the maximum over each concept's units."""
    units = torch.tensor([unit for concept in concepts for unit in concept.units], dtype=torch.long)
    owners = torch.tensor([index for index, concept in enumerate(concepts) for _ in concept.units], dtype=torch.long)
    values = dictionary.activations(features, units)
    index = owners.to(values.device).expand_as(values)
    return values.new_zeros(len(features), len(concepts)).scatter_reduce_(1, index, values, "amax")
