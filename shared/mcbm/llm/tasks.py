"""The tasks of naming and labelling with an LLM."""

from typing import ClassVar, Literal, TypeVar

from pydantic import BaseModel, Field

from mcbm.artifacts.concepts import Concepts, Dictionary
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import Labels, Questionnaire, Questions
from mcbm.llm.artifacts import (
    Answers,
    NameEmbeddings,
    NamingPlan,
    Paid,
    References,
    Round,
    Trial,
    UnitExamples,
    UnitNames,
)
from mcbm.llm.settings import GridSettings, Prices, RoundSettings
from mcbm.settings.run import LayerSettings, Precision
from mcbm.store import Ref
from mcbm.store.artifact import Digest
from mcbm.tasks import Task

P = TypeVar("P", bound=Paid)


class Llm(BaseModel, frozen=True):
    """Who is asked, and how."""

    url: str
    model: str
    strict: bool
    attempts: int
    temperature: float | None
    reasoning_effort: str | None
    reasoning_tokens: int
    limit_parameter: Literal["max_tokens", "max_completion_tokens"]


class Terms(BaseModel, frozen=True):
    """What one dispatch of a task may spend, and how fast. Nothing here decides its result."""

    reservation: str = Field(pattern=r"^[0-9a-f]{32,64}/[0-9a-f]{32}$")  # account/wave
    share: int  # which of the reservation's allowances is this task's
    allowance: float | None  # US dollars; None without a budget
    prices: Prices | None
    image_tokens: int | None  # the most that an image costs, once the trial has shown it
    concurrency: int = Field(ge=1, le=512)
    timeout: float


class PaidTask(Task[P]):
    """A task whose allowance runs out gives a result that says so, and the next `part` goes on from its replies."""

    concurrent: ClassVar[bool] = True
    unkeyed: ClassVar[set[str]] = {"terms"}
    tests_the_server: ClassVar[bool] = False  # replies that made it fail are not replayed: the server may be repaired
    llm: Llm
    part: int = 0
    terms: Terms | None = None


class TryLlm(PaidTask[Trial]):
    service, activity = "annotator", "Trying the LLM"
    tests_the_server = True
    pixels: int
    images: Literal[1, 2]


class PlanNaming(Task[NamingPlan]):
    service, activity = "concept_namer", "Choosing examples"
    version = 2
    features: Ref[Features]
    dictionary: Ref[Dictionary]
    examples: int
    coverage: float
    most: int  # units
    seed: int


class NameWithLlm(PaidTask[UnitNames]):
    service, activity = "concept_namer", "Naming units"
    features: Ref[Features]
    dictionary: Ref[Dictionary]
    examples: Ref[UnitExamples]
    domain: str | None
    pixels: int
    precision: Precision
    words: Digest  # of the built-in word lists, which the class-name ban reads


class EmbedNames(PaidTask[NameEmbeddings]):
    service, activity = "concept_namer", "Embedding names"
    names: list[str]


class MergeNames(Task[Concepts]):
    service, activity = "concept_namer", "Merging names"
    dictionary: Ref[Dictionary]
    names: list[Ref[UnitNames]]
    embeddings: Ref[NameEmbeddings] | str  # from the server, or else the local text model that is to make them
    cosine: float
    namer: str
    revision: str | None  # of the local text model


class ChooseReferences(Task[References]):
    service, activity = "annotator", "Choosing reference images"
    features: Ref[Features]
    concepts: Ref[Concepts]
    count: int


class ChooseFirstRound(Task[Questionnaire]):
    service, activity = "annotator", "Choosing images to label"
    features: Ref[Features]
    concepts: Ref[Concepts]
    settings: RoundSettings
    seed: int


class SplitQuestions(Task[Questionnaire]):
    service, activity = "annotator", "Sharing out the questions"
    questionnaire: Ref[Questionnaire]


class LabelWithLlm(PaidTask[Answers]):
    service, activity = "annotator", "Labelling concepts"
    features: Ref[Features]
    concepts: Ref[Concepts]
    questions: Ref[Questions]
    references: Ref[References] | None
    domain: str | None
    grid: GridSettings
    seed: int


class PlanRound(Task[Round]):
    service, activity = "cbm_trainer", "Finding where the concept layer is unsure"
    version = 2
    features: Ref[Features]
    labels: list[Ref[Labels]]  # of one group of concepts, round by round
    previous: Ref[Round] | None
    settings: RoundSettings
    layer: LayerSettings
