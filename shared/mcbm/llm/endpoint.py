"""The one server that a process may send images to, and its key. Neither a task nor an artifact ever holds a key."""

import os
import re
from dataclasses import dataclass, field
from typing import Self

from mcbm.errors import InputError
from mcbm.llm.settings import OPENAI_URL, clean_url

_ISSUED_BY_OPENAI = re.compile(r"^sk-(proj|svcacct|admin)-|T3BlbkFJ")


@dataclass(frozen=True, eq=False)
class Endpoint:
    url: str
    key: str | None = field(default=None, repr=False)
    concurrency: int | None = None  # this worker's own limit, which no task can raise

    @classmethod
    def for_user(cls, url: str | None) -> Self:
        """The endpoint of a run on the user's own machine. `url` is the `llm.url` setting."""
        if url is not None:
            return cls(url, _key(url))
        if _base_url() not in ("", OPENAI_URL):
            raise InputError(
                "OPENAI_BASE_URL is set, but mcbm sends images only where the command says. Pass that address to "
                f"--llm-url, or pass --llm-url {OPENAI_URL} for OpenAI."
            )
        if (key := _variable("OPENAI_API_KEY")) is None:
            raise InputError("--llm needs a key in OPENAI_API_KEY, or another server's address in --llm-url.")
        return cls(OPENAI_URL, key)

    @classmethod
    def for_worker(cls) -> Self | None:
        """The endpoint that a service's operator chose with MCBM_LLM_URL, if any."""
        if not (given := os.environ.get("MCBM_LLM_URL", "").strip()):
            return None
        try:
            url = clean_url(given)
        except ValueError as error:
            raise InputError(f"MCBM_LLM_URL cannot be used. {error}.") from None
        limit = _variable("MCBM_LLM_CONCURRENCY")
        if limit is not None and not (limit.isdecimal() and int(limit) > 0):
            raise InputError("MCBM_LLM_CONCURRENCY must be a whole number above 0.")
        return cls(url, _key(url), int(limit) if limit else None)


def _key(url: str) -> str | None:
    """Other servers' keys are usually kept in OPENAI_API_KEY too. One that is plainly for another is held back."""
    own, usual, base = _variable("MCBM_LLM_API_KEY"), _variable("OPENAI_API_KEY"), _base_url()
    if url == OPENAI_URL:
        return usual or own
    meant_for_url = base == url if base else not _ISSUED_BY_OPENAI.search(usual or "")
    return own or (usual if meant_for_url else None)


def _base_url() -> str:
    return os.environ.get("OPENAI_BASE_URL", "").strip().rstrip("/")


def _variable(name: str) -> str | None:
    value = os.environ.get(name, "").strip()
    if not (value.isascii() and value.isprintable()):  # an HTTP library would quote it in its own error
        raise InputError(f"{name} holds a line break or another character that cannot be part of it. Set it again.")
    return value or None
