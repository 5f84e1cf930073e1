"""An explained prediction, as every interface returns it."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, Field, SerializationInfo, SerializerFunctionWrapHandler, model_serializer

if TYPE_CHECKING:
    from PIL.Image import Image

    from mcbm.services.inference.reading import Source


class Concept(BaseModel):
    concept_id: int
    name: str = Field(description="Unique in the model")
    phrase: str | None = Field(description="What it claims to see; null if it is unnamed. Several may share one")

    # With a return type, pydantic would put that in the schema, in place of the fields.
    @model_serializer(mode="wrap")
    def _with_null_phrase(self, serialise: SerializerFunctionWrapHandler, asked: SerializationInfo):  # type: ignore[no-untyped-def]
        """Other fields that are None may be left out, but a reader would take the name for a missing phrase."""
        fields = serialise(self)
        return fields | {"phrase": None} if asked.exclude_none and self.phrase is None else fields


class Contribution(Concept):
    place: str = Field(description="Where it looks: `object`, `surroundings` or a part. Empty if that has no name")
    score: float = Field(description="How strongly the image shows the concept")
    weight: float = Field(description="What one unit of score adds to this class's logit")
    contribution: float = Field(description="score × weight")
    share: float = Field(description="Its size, as a share of the sizes of all contributions to this class")
    cumulative_share: float
    present: bool = Field(description="Whether the concept is in the image: as the model finds, unless `intervened`")
    weak: bool = Field(description="The evidence that the concept means what its name says is weak")
    intervened: bool = Field(description="The caller's intervention changed this concept")


class Breakdown(BaseModel):
    bias: float
    ncc: int = Field(description="How many concepts it takes to cover tau")
    remainder: float = Field(description="The sum of the contributions that are not listed")
    contributions: list[Contribution] = Field(description="Largest magnitude first")


class Verdict(BaseModel):
    label: str
    probability: float = Field(description="Calibrated on held-out images")


class _Logit(Verdict):
    logit: float


class Prediction(Breakdown, _Logit):
    """`bias + Σ contribution + remainder = logit`."""


class _Pair(BaseModel):
    label: str
    versus: str
    versus_probability: float
    margin: float = Field(description="The logit of `label` minus that of `versus`")


class Contrast(Breakdown, _Pair):
    """Why `label` rather than `versus`. `bias + Σ contribution + remainder = margin`.

    Each weight, and the bias, is the difference between the two classes'.
    """


class BlackBox(BaseModel):
    """The original classifier's own prediction."""

    label: str
    probability: float = Field(description="Its own softmax, which is not calibrated")
    agrees: bool = Field(description="Whether its label is the first of `predictions`")


class Box(BaseModel):
    """Fractions of the upright image's width and height."""

    left: float
    top: float
    right: float
    bottom: float


class Intervention(Concept):
    present: bool
    found: bool = Field(description="Whether the model itself finds the concept")
    changed: bool = Field(description="False if the concept was already so, and kept its own score")


class HeatMap(BaseModel):
    """Where the model finds a concept: a grid that covers `crop`. It is all 0 where there is no sign of it."""

    concept_id: int
    name: str
    rows: int
    columns: int
    values: list[float] = Field(description="Row by row. 0 adds nothing to the score, and 1 adds most")


class Explanation(BaseModel):
    # A slot, not a private attribute: it costs nothing to create, and takes no part in `==`.
    __slots__ = ("_seen",)

    image: str
    model: str
    tau: float
    predictions: list[Prediction] = Field(description="Most probable first")
    black_box: BlackBox
    novelty: float = Field(description="The distance from the training images. Above 1, the image is unfamiliar")
    unfamiliar: bool = Field(description="The image is unlike the training data, so do not trust the prediction")
    crop: Box = Field(description="The part of the image that the model saw")
    model_version: str = Field(description="Changes whenever the model does")
    scores: dict[str, float] | None = Field(None, description="Every concept's score, on request")
    present: list[str] | None = Field(None, description="With `scores`: the concepts present. All others are absent")
    interventions: list[Intervention] | None = Field(None, description="The concepts that the caller set")
    original: Verdict | None = Field(None, description="The prediction without the interventions")
    contrast: Contrast | None = None
    heat_maps: list[HeatMap] | None = Field(
        None, description="On request: one for each concept that is found or listed, if the backbone has positions"
    )

    def listed(self) -> dict[int, Contribution]:
        """One contribution of each concept that any of the sums lists, by its id, in their order."""
        sums = [*self.predictions, *([self.contrast] if self.contrast else [])]
        return {item.concept_id: item for part in sums for item in part.contributions}

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)

    def overlay(self, image: "Source", concept: str) -> "Image":
        """The explained `image`, upright, with a concept's heat map on it. What the model never saw is greyed out."""
        from mcbm.services.inference.render.overlay import overlay_of

        return overlay_of(self, image, concept)

    def remember(self, pixels: Any) -> None:
        """Keep what the model saw, for a notebook to show."""
        object.__setattr__(self, "_seen", pixels)

    def _repr_svg_(self) -> str:
        from mcbm.services.inference.render.svg import picture

        return picture(self, getattr(self, "_seen", None))


class BatchResult(BaseModel):
    """An explanation, or why there is none."""

    image: str
    explanation: Explanation | None = None
    error: str | None = None


class Batch(BaseModel):
    results: list[BatchResult] = Field(description="In the order of the images")
