"""Reading what a server sent. Anything doubtful is unusable: it never becomes an answer."""

import json
from typing import Any

from pydantic import BaseModel, NonNegativeInt, ValidationError

from mcbm.errors import InputError
from mcbm.llm.usage import Tokens

ANSWERED, REFUSED, CUT_OFF, EMPTY, MALFORMED = "answered", "refused", "cut off", "empty", "malformed"
UNUSABLE = (REFUSED, CUT_OFF, EMPTY, MALFORMED)


class Unusable(Exception):
    def __init__(self, outcome: str) -> None:
        self.outcome = outcome


class Transient(Exception):
    """A failure that another try may get past."""

    def __init__(self, reason: str, *, maybe_billed: bool, throttled: bool = False, wait: float | None = None) -> None:
        super().__init__(reason)
        self.maybe_billed, self.throttled, self.wait = maybe_billed, throttled, wait


class Rejected(InputError):
    """The server does not take a request of this form."""


class _Details(BaseModel):
    cached_tokens: NonNegativeInt | None = None


class _Usage(BaseModel):
    prompt_tokens: NonNegativeInt
    completion_tokens: NonNegativeInt | None = None
    total_tokens: NonNegativeInt | None = None
    prompt_tokens_details: _Details | None = None


class _Billed(BaseModel):
    usage: _Usage


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message = _Message()
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = []
    error: Any = None  # stored only where the server's content filter rejected the request


def bill(response: str, *, embedding: bool = False) -> Tokens | None:
    """None if the server reported no usage."""
    try:
        usage = _Billed.model_validate_json(response).usage
    except ValidationError:
        return None
    if not (prompt := usage.prompt_tokens):
        return None
    if embedding:
        return Tokens(calls=1, embedding=prompt)
    # Some servers count reasoning in the total alone.
    output = max(usage.completion_tokens or 0, (usage.total_tokens or 0) - prompt)
    cached = (usage.prompt_tokens_details or _Details()).cached_tokens or 0
    return Tokens(calls=1, input=prompt, cached=min(cached, prompt), output=output)


def content(response: str) -> str:
    """The text of a whole, willing answer."""
    try:
        completion = _Completion.model_validate_json(response)
    except ValidationError:
        raise Unusable(MALFORMED) from None
    choice = completion.choices[0] if completion.choices else _Choice()
    if completion.error or choice.message.refusal or choice.finish_reason == "content_filter":
        raise Unusable(REFUSED)
    if choice.finish_reason == "length":
        raise Unusable(CUT_OFF)
    if not (text := (choice.message.content or "").rpartition("</think>")[2].strip()):
        raise Unusable(EMPTY)
    return text


def json_object(text: str) -> dict[str, Any]:
    """The object in `text`, which servers that enforce no schema often wrap in a code fence."""
    try:
        found: dict[str, Any] = json.loads(text[text.index("{") : text.rindex("}") + 1], object_pairs_hook=_once)
    except (ValueError, RecursionError):
        raise Unusable(MALFORMED) from None
    return found


def _once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found
