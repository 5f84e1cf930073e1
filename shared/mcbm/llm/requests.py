"""A question for the model, the most that it can cost, and the reply as it is stored."""

import base64
import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel

from mcbm.llm.tasks import Llm
from mcbm.llm.usage import Tokens

_TEMPLATE_TOKENS = 300  # that a server's chat template may add
_PIXELS_PER_TOKEN = 20  # no model is known to charge more, and this holds only until the trial has been billed


class Picture(NamedTuple):
    identity: str  # of what it shows, so that a stored reply is found without drawing anything
    width: int
    height: int
    draw: Callable[[], bytes]  # a JPEG file


@dataclass(frozen=True)
class Chat:
    parts: list[str | Picture]  # what many requests share comes first, where a server can cache it
    schema: dict[str, Any]
    answer_tokens: int  # more than any well-formed answer takes

    path = "/chat/completions"

    def body(self, llm: Llm, url: Callable[[Picture], str]) -> dict[str, Any]:
        """Only what is needed or was asked for: some models reject the rest."""
        content = [
            {"type": "text", "text": part}
            if isinstance(part, str)
            else {"type": "image_url", "image_url": {"url": url(part), "detail": "high"}}
            for part in self.parts
        ]
        form = {"type": "json_schema", "json_schema": {"name": "answer", "strict": True, "schema": self.schema}}
        body = {
            "model": llm.model,
            "messages": [{"role": "user", "content": content}],
            "response_format": form if llm.strict else None,
            llm.limit_parameter: self.answer_tokens + llm.reasoning_tokens,
            "temperature": llm.temperature,
            "reasoning_effort": llm.reasoning_effort,
        }
        return {name: value for name, value in body.items() if value is not None}

    @property
    def pictures(self) -> list[Picture]:
        return [part for part in self.parts if isinstance(part, Picture)]

    def text(self, llm: Llm) -> str:
        """All that is billed as text."""
        schema = json.dumps(self.schema, separators=(",", ":")) if llm.strict else ""
        return "".join(part for part in self.parts if isinstance(part, str)) + schema

    def worst_case(self, llm: Llm, image_tokens: int | None) -> Tokens:
        images = sum(image_tokens or part.width * part.height // _PIXELS_PER_TOKEN for part in self.pictures)
        text = len(self.text(llm).encode()) + _TEMPLATE_TOKENS  # a token is at least a byte
        return Tokens(calls=1, input=images + text, output=self.answer_tokens + llm.reasoning_tokens)


@dataclass(frozen=True)
class Embedding:
    texts: list[str]

    path = "/embeddings"

    def body(self, llm: Llm, url: Callable[[Picture], str]) -> dict[str, Any]:
        return {"model": llm.model, "input": self.texts, "encoding_format": "float"}

    def worst_case(self, llm: Llm, image_tokens: int | None) -> Tokens:
        return Tokens(calls=1, embedding=sum(len(text.encode()) + 8 for text in self.texts))


class Reply(BaseModel, frozen=True):
    request: dict[str, Any]  # as it was sent, but with the SHA-256 of each image in place of the image
    response: str  # as it came


def reply_name(request: Chat | Embedding, llm: Llm, attempt: int) -> str:
    identity = json.dumps([llm.url, request.path, request.body(llm, lambda picture: picture.identity)])
    return f"llm/replies/{hashlib.sha256(identity.encode()).hexdigest()}-{attempt}.json"


def data_url(jpeg: bytes) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(jpeg).decode()


def fingerprint(jpeg: bytes) -> str:
    return "sha256:" + hashlib.sha256(jpeg).hexdigest()


def picture_name(fingerprint: str) -> str:
    """Where a picture is kept if it cannot be drawn again from thumbnails alone."""
    return f"llm/pictures/{fingerprint.removeprefix('sha256:')}.jpg"
