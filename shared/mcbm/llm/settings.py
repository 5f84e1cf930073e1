"""The `llm` section of the settings."""

from typing import Literal, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, PositiveFloat, field_validator, model_validator

from mcbm.splits import Split

OPENAI_URL = "https://api.openai.com/v1"


def clean_url(url: str) -> str:
    """One spelling for each endpoint. It is stored with every reply, so it may hold no secret."""
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("It must be a base URL, such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise ValueError("It may hold no password or query. Put the key in MCBM_LLM_API_KEY")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/').removesuffix('/chat/completions')}"


class _Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)


class Prices(_Section):
    """US dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = Field(None, description="Defaults to the price of input")
    embedding: NonNegativeFloat | None = Field(None, description="Defaults to the price of input")


class GridSettings(_Section):
    size: int = Field(5, ge=1, le=8, description="Tiles along each side of a grid")
    pixels: int = Field(768, ge=256, le=2048, multiple_of=32, description="Side of a grid, in whole billing patches")
    concepts: int = Field(8, ge=1, le=26, description="Most concepts asked about in one call")
    reference: bool = Field(False, description="Show each concept's strongest images first, and ask about it alone")
    repeats: float = Field(0.04, ge=0, le=0.5, description="Share of tiles shown again, to measure consistency")


class RoundSettings(_Section):
    labels: int = Field(432, ge=20, description="Most images per concept, test images included")
    step: int = Field(48, ge=4, description="Images per concept in each round after the first")
    test: int = Field(72, ge=4, description="Test images drawn at random, which every concept is scored on")
    tolerance: float = Field(0.02, ge=0, le=1, description="A concept whose ranking moves less than this is done")

    @property
    def first(self) -> dict[Split, tuple[int, int]]:
        """The first round's images in each split: random ones that all concepts share, and each concept's own."""
        return {"train": (self.step, self.step), "test": (self.test, max(4, self.test // 3))}


class LlmSettings(_Section):
    model: str | None = Field(None, min_length=1, max_length=200, description="Nothing is sent unless this is set")
    url: str | None = Field(None, max_length=500, description="An OpenAI-compatible server; by default OpenAI's")
    use: Literal["both", "names", "labels"] = Field("both", description="The local model does the rest")
    budget: PositiveFloat | None = Field(None, description="Most US dollars that the run may ever spend")
    prices: Prices | None = None
    concurrency: int = Field(64, ge=1, le=512, description="Most calls in flight from one worker")
    timeout: float = Field(120, gt=0, le=3600, description="Seconds to wait for a reply")
    attempts: int = Field(2, ge=1, le=10, description="Times that a question is put until its answer is usable")
    strict: bool = Field(True, description="Send the answers' JSON schema as `response_format`")
    temperature: float | None = Field(None, ge=0, le=2, description="Sent only if set")
    reasoning_effort: str | None = Field(None, max_length=20, description="Sent only if set")
    reasoning_tokens: int | None = Field(
        None, ge=0, le=100_000, description="Output allowed beside each answer; by default the trial call decides"
    )
    limit_parameter: Literal["max_tokens", "max_completion_tokens"] | None = Field(
        None, description="By default max_completion_tokens for OpenAI, and max_tokens for other servers"
    )
    image_billing: Literal["tiles", "patches"] = Field("tiles", description="What --dry-run assumes before any call")
    embedding_model: str | None = Field(None, min_length=1, description="Merge names by the server's embeddings")
    text_model: str = Field("sentence-transformers/all-MiniLM-L6-v2", description="Or else by this local model's")
    unit_coverage: float = Field(
        0.98, gt=0, le=1, description="Name the units that make up this share of all units' effect on the black box"
    )
    max_units: int | None = Field(
        None, ge=1, lt=2**31, description="Most units named; by default sae.units_per_feature for each feature"
    )
    examples: int = Field(7, ge=1, le=100, description="Strong images per unit, and as many inactive; 7 fill 3 rows")
    in_rounds: bool = Field(True, description="Label in rounds, instead of the paper's one sample")
    rounds: RoundSettings = RoundSettings()
    grid: GridSettings = GridSettings()

    @property
    def names(self) -> bool:
        return self.model is not None and self.use != "labels"

    @property
    def labels(self) -> bool:
        return self.model is not None and self.use != "names"

    @field_validator("url")
    @classmethod
    def _clean(cls, url: str | None) -> str | None:
        return None if url is None else clean_url(url)

    @model_validator(mode="after")
    def _budget_has_prices(self) -> Self:
        if self.budget is not None and self.prices is None:
            raise ValueError(
                "A budget needs prices. Set llm.prices.input and llm.prices.output, in US dollars per million tokens, "
                "in the file given to --config"
            )
        return self
