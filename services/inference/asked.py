"""Options that arrive as text: in a query, or in a form."""

from collections.abc import Mapping
from typing import Any, Self, cast

from pydantic import BaseModel, Field, ValidationError

from mcbm.errors import InputError
from mcbm.services.inference.question import Options


class Asked(BaseModel, extra="forbid"):
    top_k: int = Field(1, description="How many classes to explain", json_schema_extra={"minimum": 1})
    tau: float | None = Field(None, description="The share of the contributions to list: above 0 and at most 1")
    scores: bool = Field(False, description="Add every concept's score, and which concepts are present")
    heat_maps: bool = Field(False, description="Add where each concept is")
    set: list[str] = Field([], description="Interventions: `CONCEPT=present` or `CONCEPT=absent`, by name or id")
    versus: str | None = Field(None, description="Explain why the prediction is not this class")
    why: str | None = Field(None, description="The class to compare with `versus`, if not the prediction")

    def options(self) -> Options:
        return cast(Options, vars(self))

    @classmethod
    def from_form(cls, fields: Mapping[str, Any]) -> Self:
        """TorchServe keeps one value for each field, so `set` holds one intervention a line."""
        texts: dict[str, Any] = {
            name: value.decode(errors="replace") if isinstance(value, bytes | bytearray) else str(value)
            for name, value in fields.items()
        }
        try:
            return cls.model_validate(texts | {"set": texts.get("set", "").splitlines()})
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"{problem['loc'][0]}: {problem['msg']}.") from None
