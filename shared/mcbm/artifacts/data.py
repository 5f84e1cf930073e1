"""The user's images and classifier, and the features that come of them."""

from typing import Literal, Self

import pyarrow as pa
from pydantic import Field
from torch import Tensor

from mcbm.artifacts.shards import Matrix, PlacedMatrix, ShardedMatrix, ShardedThumbnails, Thumbnails
from mcbm.models.backbone.spec import BackboneSpec
from mcbm.numerics.matmul import linear
from mcbm.splits import SPLITS, Split
from mcbm.store import Artifact, Ref
from mcbm.store.artifact import added


class BackboneWeights(Artifact):
    spec: BackboneSpec
    blob: bytes


class Dataset(Artifact):
    """Where a run starts: which images there are, and the classifier to explain."""

    classes: list[str]
    photos: pa.Table  # digest, name, label, split
    made_splits: list[Split]  # those that mcbm held out of the training images
    backbone: Ref[BackboneWeights]
    head_weight: Tensor | None = None  # (classes, width); None where a linear probe is to be the black box
    head_bias: Tensor | None = None
    vocabulary: list[str] | None = None  # the only phrases that the local namer may use


class Extracted(Artifact):
    """One shard of images after the backbone."""

    digests: list[str]  # of the images that could be read, in row order
    failures: dict[str, str]  # digest: reason
    features: Ref[Matrix]
    thumbnails: Ref[Thumbnails]


class Features(Artifact):
    """Every image's features and class, and the black box's head."""

    kept = True

    classes: list[str]
    photos: pa.Table  # digest, name
    skipped: dict[str, str]  # name: reason, for files whose damage only showed in decoding
    repeats: dict[str, str] = Field(default_factory=dict)  # name: its twin in pixels, whose earlier split it joined
    labels: Tensor  # (images,) index into `classes`
    splits: Tensor  # (images,) index into SPLITS
    matrix: ShardedMatrix
    thumbnails: ShardedThumbnails
    backbone: Ref[BackboneWeights]
    black_box: Literal["checkpoint", "probe"]
    saw_validation: bool  # whether the black box was probably trained on the validation images too
    head_weight: Tensor  # (classes, width)
    head_bias: Tensor  # (classes,)
    # The default recipe's concepts each read one place.
    pooled: PlacedMatrix | None = added()
    locator: bytes | None = added()
    place_names: list[str] = added([])  # empty for a part that the helper models cannot be trusted to name

    @property
    def inputs(self) -> PlacedMatrix | ShardedMatrix:
        """What units and concepts read."""
        return self.pooled or self.matrix

    def at(self, place: int) -> Self:
        """As if the features at one place were all there is."""
        assert self.pooled is not None
        return self.model_copy(update={"matrix": self.pooled.places[place], "pooled": None})

    def rows(self, split: Split, most: int | None = None) -> Tensor:
        """Rows are ordered by their images' hashes, so the first `most` are a fair sample that lies in few shards."""
        return (self.splits == SPLITS.index(split)).nonzero()[:most, 0]

    @property
    def rows_to_learn_from(self) -> Tensor:
        """Training and validation images. What learns from these with no label is the same whatever the seed."""
        return (self.splits != SPLITS.index("test")).nonzero()[:, 0]

    def black_box_logits(self, features: Tensor) -> Tensor:
        """(images, width) to (images, classes)."""
        return linear(features, self.head_weight.to(features), self.head_bias.to(features))
