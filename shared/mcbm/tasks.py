"""The pieces of work that make up a run.

A task holds everything that decides its result, and nothing else: references to artifacts, and settings. Its hash is
the key of that result, which is all that caching, resuming and retrying need. Raise a task's `version` whenever its
stage would give a different result for the same fields.
"""

import hashlib
from pathlib import PurePath
from typing import ClassVar, Generic

from pydantic import BaseModel, ConfigDict

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import BackboneWeights, Dataset, Extracted, Features
from mcbm.artifacts.labels import Labels, Questionnaire, Questions
from mcbm.artifacts.model import ConceptLayer, Figures, Outcome
from mcbm.artifacts.phrasebook import Phrasebook
from mcbm.artifacts.places import Grounding, Inspection, Inspections, PartFinder, Pooled, StoredLocator, Views
from mcbm.artifacts.run import Audit
from mcbm.artifacts.shards import Matrix, ShardedMatrix, ShardedThumbnails, Thumbnails
from mcbm.settings.run import AnnotatorSettings, HeadSettings, LayerSettings, NamerSettings, Precision, SaeSettings
from mcbm.store import Ref
from mcbm.store.artifact import A, Digest


class ImageTextModel(BaseModel, frozen=True):
    name: str
    revision: str
    precision: Precision

    @property
    def title(self) -> str:
        """The name without the local path that it may be."""
        return "/".join(PurePath(self.name).parts[-2:])


class PartModel(BaseModel, frozen=True):
    name: str
    revision: str
    precision: Precision


class Task(BaseModel, Generic[A]):
    model_config = ConfigDict(frozen=True, extra="forbid")

    service: ClassVar[str]  # the package under `mcbm.services` that does it
    activity: ClassVar[str]
    version: ClassVar[int] = 1
    concurrent: ClassVar[bool] = False  # it mostly waits, so a worker should do several at once
    unkeyed: ClassVar[set[str]] = set()  # fields that do not decide the result

    @property
    def key(self) -> str:
        digest = hashlib.sha256(f"{self.version} {self.model_dump_json(exclude=self.unkeyed)}".encode()).hexdigest()
        return f"tasks/{type(self).__name__}/{digest}"


class Extract(Task[Extracted]):
    service, activity = "activation_extractor", "Extracting features"
    photos: list[Digest]
    backbone: Ref[BackboneWeights]
    precision: Precision


class Assemble(Task[Features]):
    service, activity = "activation_extractor", "Preparing the black box"
    version = 4
    dataset: Ref[Dataset]
    shards: list[Ref[Extracted]]


class Embed(Task[Matrix]):
    service, activity = "activation_extractor", "Embedding images"
    version = 2
    thumbnails: Ref[Thumbnails]
    model: ImageTextModel


class GroundPhrases(Task[Grounding]):
    service, activity = "concept_namer", "Finding the parts"
    version = 3
    images: ClassVar[int] = 192  # enough for `rows`
    thumbnails: Ref[ShardedThumbnails]
    rows: list[int]  # a sample with no test image
    classes: list[str]
    domain: str | None
    vocabulary: list[str] | None
    model: ImageTextModel
    part_model: PartModel
    builtin: Digest  # of the built-in vocabulary's files
    like: Ref[Grounding] | None  # another model's, whose domains and places are to be kept


class Inspect(Task[Inspection]):
    service, activity = "activation_extractor", "Looking at each part"
    thumbnails: Ref[Thumbnails]
    offsets: list[int]
    finder: Ref[PartFinder]
    model: ImageTextModel
    part_model: PartModel


class TrainLocator(Task[StoredLocator]):
    service, activity = "activation_extractor", "Teaching the backbone where the parts are"
    thumbnails: Ref[ShardedThumbnails]
    images: ClassVar[int] = 1536  # enough for `rows`
    rows: list[int]  # inspected images, none of them a test image
    classes: int
    backbone: Ref[BackboneWeights]
    inspections: Ref[Inspections]
    precision: Precision


class Pool(Task[Pooled]):
    service, activity = "activation_extractor", "Extracting each part's features"
    photos: list[Digest]
    backbone: Ref[BackboneWeights]
    locator: Ref[StoredLocator]
    precision: Precision


class AssemblePlaces(Task[Features]):
    service, activity = "activation_extractor", "Joining the parts' features"
    features: Ref[Features]
    grounding: Ref[Grounding]
    locator: Ref[StoredLocator]
    shards: list[Ref[Pooled]]


class TrainSae(Task[Dictionary]):
    service, activity = "sae_trainer", "Training the autoencoder"
    version = 3
    features: Ref[Features]
    settings: SaeSettings
    seed: int
    precision: Precision


class ChoosePhrases(Task[Phrasebook]):
    service, activity = "concept_namer", "Embedding phrases"
    version = 6
    features: Ref[Features]
    embeddings: Ref[ShardedMatrix]
    domain: str | None
    vocabulary: list[str] | None
    model: ImageTextModel
    builtin: Digest  # of the built-in vocabulary's files


class NameLocally(Task[Concepts]):
    service, activity = "concept_namer", "Naming units"
    version = 9
    features: Ref[Features]
    embeddings: Ref[ShardedMatrix]
    dictionary: Ref[Dictionary]
    phrasebook: Ref[Phrasebook]
    model: ImageTextModel
    settings: NamerSettings
    seed: int


class NameByPlace(Task[Concepts]):
    service, activity = "concept_namer", "Naming units"
    version = 6
    features: Ref[Features]
    inspections: Ref[Inspections]
    dictionary: Ref[Dictionary]
    settings: NamerSettings


class FindSiblings(Task[Concepts]):
    service, activity = "concept_namer", "Embedding names"
    version = 2
    concepts: Ref[Concepts]
    phrasebook: Ref[Phrasebook]
    model: ImageTextModel
    words: Digest  # of the built-in word lists


class DrawNames(Task[Concepts]):
    service, activity = "concept_namer", "Drawing random names"
    version = 3
    features: Ref[Features]
    embeddings: Views
    phrasebook: Ref[Phrasebook]
    concepts: Ref[Concepts]  # the run's own, which the drawn ones stand in for
    count: int
    seed: int


class ChooseImages(Task[Questionnaire]):
    service, activity = "annotator", "Choosing images to label"
    version = 2
    features: Ref[Features]
    concepts: Ref[Concepts]
    settings: AnnotatorSettings
    seed: int


class PlanAudit(Task[Audit]):
    service, activity = "annotator", "Choosing images to check the names on"
    features: Ref[Features]
    concepts: Ref[Concepts]
    labels: list[Ref[Labels]]  # the run's so far, which decide the concepts that are due
    everything: bool  # ask about every concept, due or not
    inspections: Ref[Inspections] | None  # the only images that can be asked about


class LabelLocally(Task[Labels]):
    service, activity = "annotator", "Labelling concepts"
    version = 6
    questions: Ref[Questions]
    concepts: Ref[Concepts]
    embeddings: Views


class TrainLayer(Task[ConceptLayer]):
    service, activity = "cbm_trainer", "Training the concept layer"
    version = 7
    features: Ref[Features]
    concepts: Ref[Concepts]
    labels: list[Ref[Labels]]  # to learn from
    audits: list[Ref[Labels]]  # answers about the names as they now stand, to be judged by
    settings: LayerSettings


class TrainHead(Task[Outcome]):
    service, activity = "cbm_trainer", "Fitting the head"
    version = 9
    features: Ref[Features]
    layer: Ref[ConceptLayer]
    ncc: float
    precision: Precision
    settings: HeadSettings
    seed: int


class MeasureBaseline(Task[Figures]):
    service, activity = "cbm_trainer", "Fitting the baselines"
    version = 6
    features: Ref[Features]
    layer: Ref[ConceptLayer]
    randomise: bool  # put random directions in place of the layer's own
    ncc: float
    settings: HeadSettings
    seed: int
