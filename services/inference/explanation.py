"""An explained prediction, as every interface returns it."""

from PIL import Image
from pydantic import BaseModel, Field, PrivateAttr


class Contribution(BaseModel):
    concept_id: int
    name: str
    score: float = Field(description="How strongly the image shows the concept")
    weight: float = Field(description="What one unit of score adds to this class's logit")
    contribution: float = Field(description="score × weight")
    share: float = Field(description="Its size, as a share of the sizes of all contributions to this class")
    cumulative_share: float
    present: bool = Field(description="Whether the model finds the concept in the image")


class Prediction(BaseModel):
    """`bias + Σ contribution + remainder = logit`."""

    label: str
    probability: float
    logit: float
    bias: float
    ncc: int = Field(description="How many concepts it takes to cover tau")
    remainder: float = Field(description="The sum of the contributions that are not listed")
    contributions: list[Contribution] = Field(description="Largest magnitude first")


class Explanation(BaseModel):
    image: str
    model: str
    tau: float
    predictions: list[Prediction] = Field(description="Most probable first")
    scores: dict[str, float] | None = Field(None, description="Every concept's score, on request")
    _seen: Image.Image | None = PrivateAttr(None)

    def to_json(self) -> str:
        return self.model_dump_json(exclude_none=True)

    def _repr_svg_(self) -> str:
        """What a notebook shows."""
        from mcbm.services.inference.picture import picture

        return picture(self, self._seen)
