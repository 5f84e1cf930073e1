"""What the LLM's tasks give."""

from pydantic import BaseModel
from torch import Tensor

from mcbm.artifacts.concepts import Concepts
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import Labels, Questions
from mcbm.llm.settings import GridSettings
from mcbm.llm.usage import Tokens
from mcbm.store import Artifact, Ref


class Paid(Artifact):
    """The result of a paid task, or word that its allowance ran out first."""

    needs: Tokens | None = None  # the worst case of the call that it stopped at; its other fields are then empty
    outcomes: dict[str, int] = {}  # how its questions ended: "answered", "refused", "cut off" and so on  # noqa: RUF012


class Trial(Paid):
    """What the trial call showed of the server."""

    image_tokens: int | None = None  # at least the price of one grid, where the server reports usage
    one_image: bool = False  # it takes only one image in a request
    reasons: bool = False  # it spends output tokens before answering
    saw: bool = False  # it named the picture's colour


class UnitExamples(Artifact):
    """The images that a shard of units is named from."""

    units: list[int]
    strong: list[list[int]]  # rows
    inactive: list[list[int]]


class NamingPlan(Artifact):
    shards: list[Ref[UnitExamples]]


class UnitName(BaseModel, frozen=True):
    unit: int
    name: str
    kind: str
    replies: list[str]  # their names in the store, in the order asked


class UnitNames(Paid):
    names: list[UnitName] = []  # noqa: RUF012


class NameEmbeddings(Paid):
    values: Tensor | None = None  # (names, width), unit norm


class References(Artifact):
    rows: list[list[int]]  # each concept's strongest training images


class AskedGrid(BaseModel, frozen=True):
    concepts: list[int]
    rows: list[int]  # in tile order
    reference: list[int]
    replies: list[str]  # their names in the store, in the order asked


class Answers(Paid):
    labels: Ref[Labels] | None = None
    grids: list[AskedGrid] = []  # noqa: RUF012
    repeats: tuple[int, int, int] = (0, 0, 0)  # of tiles answered twice, those found present 0, 1 and 2 times


class Round(Artifact):
    """What to ask next of a group of concepts."""

    questions: Ref[Questions] | None  # None once every concept is done
    scores: Tensor  # (images, concepts) the layer's logits on a fixed sample, to see how far the next round moves it
    calm: Tensor  # (concepts,) rounds in a row in which it hardly moved


class Transcript(Artifact):
    """Leads from any name or label to the calls behind it."""

    features: Ref[Features]
    concepts: Ref[Concepts]
    names: list[Ref[UnitNames]]
    answers: list[Ref[Answers]]
    grid: GridSettings
