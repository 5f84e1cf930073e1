"""Counting tokens and money."""

import math
from typing import Literal, Self

from pydantic import BaseModel

from mcbm.llm.settings import Prices


class Tokens(BaseModel, frozen=True):
    calls: int = 0
    input: int = 0  # cached ones included
    cached: int = 0
    output: int = 0  # reasoning included
    embedding: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: count + getattr(other, name) for name, count in self})

    def scaled(self, factor: float) -> Self:
        return type(self)(**{name: round(count * factor) for name, count in self})

    def cost(self, prices: Prices) -> float:
        """In US dollars. No price is taken to be lower than it may be, so the worst case can ignore the cache."""
        cached = prices.input if prices.cached_input is None else min(prices.cached_input, prices.input)
        embedding = prices.input if prices.embedding is None else prices.embedding
        fresh = self.input - self.cached
        return (
            fresh * prices.input + self.cached * cached + self.output * prices.output + self.embedding * embedding
        ) / 1e6


def image_tokens(width: int, height: int, billing: Literal["tiles", "patches"]) -> int:
    """What the two usual schemes charge for an image. Models differ, so this only serves estimates."""
    if billing == "patches":
        return min(1536, math.ceil(width / 32) * math.ceil(height / 32))
    scale = min(1, 768 / min(width, height))
    return 85 + 170 * math.ceil(width * scale / 512) * math.ceil(height * scale / 512)


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"


def unusable_advice(outcome: str) -> str:
    """What to do about replies that keep ending in `outcome`."""
    if outcome == "refused":
        return "It refused the images. Choose another model with --llm, or leave --llm out to work locally."
    if outcome == "cut off":
        return "Its answers were cut off. Raise llm.reasoning_tokens, or lower llm.reasoning_effort."
    return (
        f"Its answers were {outcome}: it refused the task or cannot follow the format. Lower llm.grid.size, or choose "
        "another model with --llm."
    )


def consistency(never: int, once: int, twice: int) -> dict[str, float | None]:
    """From the tiles that were answered twice, counted by how often they were found present.

    `kappa` is the agreement beyond chance: 1 for a steady annotator, and 0 for one that guesses or loses its place.
    """
    pairs = never + once + twice
    if not pairs:
        return {"pairs": 0, "agreement": None, "kappa": None}
    agreement, present = (never + twice) / pairs, (once + 2 * twice) / (2 * pairs)
    chance = present**2 + (1 - present) ** 2
    return {
        "pairs": pairs,
        "agreement": agreement,
        "kappa": (agreement - chance) / (1 - chance) if chance < 1 else None,
    }
