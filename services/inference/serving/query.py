"""Options that arrive as text: in a query, or in a form."""

import functools
from collections.abc import Mapping
from typing import cast
from urllib.parse import parse_qsl

from pydantic import BaseModel, Field, ValidationError

from mcbm.errors import InputError
from mcbm.services.inference.question import Options


class QueryOptions(BaseModel, extra="forbid"):
    top_k: int = Field(1, description="How many classes to explain", json_schema_extra={"minimum": 1})
    tau: float | None = Field(None, description="The share of the contributions to list: above 0 and at most 1")
    scores: bool = Field(False, description="Add every concept's score, and which concepts are present")
    heat_maps: bool = Field(False, description="Add where each concept is")
    set: list[str] = Field(
        [], description="Interventions: `CONCEPT=present` or `CONCEPT=absent`, by name, id or phrase"
    )
    versus: str | None = Field(None, description="Explain why the prediction is not this class")
    why: str | None = Field(None, description="The class to compare with `versus`, if not the prediction")


@functools.lru_cache(maxsize=64)  # A client sends the same query with every image.
def from_query(query: bytes) -> Options:
    return _options(parse_qsl(query.decode(errors="replace"), keep_blank_values=True))


def from_form(fields: Mapping[str, object]) -> Options:
    """TorchServe keeps one value for each field, so `set` holds one intervention a line."""
    texts = {
        name: value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)
        for name, value in fields.items()
    }
    interventions = [("set", line) for line in texts.pop("set", "").splitlines() if line.strip()]
    return _options([*texts.items(), *interventions])


def _options(pairs: list[tuple[str, str]]) -> Options:
    try:
        given = QueryOptions.model_validate({**dict(pairs), "set": [value for name, value in pairs if name == "set"]})
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])[:80]
        if problem["type"] == "extra_forbidden":
            raise InputError(f"There is no option {name!r}. Use {', '.join(QueryOptions.model_fields)}.") from None
        raise InputError(f"{name}: {problem['msg']}.") from None
    return cast(Options, vars(given))
