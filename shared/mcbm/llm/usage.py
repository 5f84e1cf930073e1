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
