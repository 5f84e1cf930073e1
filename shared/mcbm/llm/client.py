"""One HTTP call through the `openai` client, and what its failures mean. Retrying is the caller's job."""

import json
import re
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx2
import openai

from mcbm.errors import InputError, McbmError
from mcbm.llm.endpoint import Endpoint
from mcbm.llm.responses import Rejected, Transient
from mcbm.llm.settings import OPENAI_URL

_QUOTA = re.compile(r"insufficient_quota|billing_hard_limit|billing_not_active|credit balance|PerDay")
_BAD_KEY = re.compile(r"invalid_api_key|API_KEY_INVALID|API key not valid")
_FILTERED = re.compile(r"content_filter|content_policy_violation")
_HEADERS = {"host", "content-type", "content-length", "accept", "accept-encoding", "connection", "user-agent"}


class Client:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._client = openai.OpenAI(
            base_url=endpoint.url,
            api_key=endpoint.key or "none",
            max_retries=0,  # its own retries would be neither counted nor stopped by an exhausted quota
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                limits=httpx2.Limits(max_connections=512, max_keepalive_connections=512),
                event_hooks={"request": [] if endpoint.url == OPENAI_URL else [self._own_headers]},
            ),
        )

    def post(self, path: str, body: dict[str, Any], timeout: float) -> str:
        """The text of the response. A request that a content filter rejected has one too."""
        try:
            text = self._client.post(path, body=body, cast_to=str, options={"timeout": timeout})
            status, headers = _status_within(text), httpx2.Headers()
        except openai.APIStatusError as error:
            text, status, headers = error.response.text, error.status_code, error.response.headers
        except openai.APIConnectionError as error:
            cause = error.__cause__
            sent = not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout | httpx2.PoolTimeout)
            raise Transient(self._without_key(f"{type(cause).__name__}: {cause}"), maybe_billed=sent) from None
        text = self._without_key(text)
        if status == 200:
            return text
        if status == 400 and _FILTERED.search(text):
            return json.dumps({"error": text})
        raise self._meaning(status, text, headers, body["model"])

    def _meaning(self, status: int, text: str, headers: httpx2.Headers, model: str) -> Exception:
        url, said = self._endpoint.url, f"HTTP {status}: {' '.join(text.split())[:300]}"
        variable = "OPENAI_API_KEY" if url == OPENAI_URL else "MCBM_LLM_API_KEY"
        if status == 402 or _QUOTA.search(text):
            return McbmError(
                f"The quota at {url} is exhausted ({said}). Add credit and run the same command again: every reply so "
                "far is kept."
            )
        if status == 401 or _BAD_KEY.search(text):  # these replies quote part of the key
            if not self._endpoint.key:
                return McbmError(f"{url} wants an API key (HTTP {status}), and was sent none. Set {variable}.")
            return McbmError(f"{url} did not accept the API key (HTTP {status}). Set {variable} to a valid key.")
        if status == 403:
            return McbmError(f"{url} denied access ({said}). Check that the key in {variable} may use {model}.")
        if status == 404:
            return InputError(f"{url} has no model {model} ({said}). Check --llm, and that --llm-url is the base URL.")
        if 300 <= status < 400:
            return InputError(f"{url} redirects (HTTP {status}), and images go nowhere else. Correct --llm-url.")
        if status in (408, 409, 429) or status >= 500:
            # A gateway that gave up waiting may have left the model running.
            maybe_billed = status == 408 or status not in (409, 429, 500, 503, 529)
            return Transient(said, maybe_billed=maybe_billed, throttled=status == 429, wait=_retry_after(headers))
        return Rejected(
            f"{url} rejected a request for {model} ({said}). Check that the model takes images. If the server names a "
            "parameter, see llm.strict, llm.limit_parameter, llm.reasoning_tokens and llm.temperature."
        )

    def _own_headers(self, request: httpx2.Request) -> None:
        """The client adds headers from OPENAI_* variables, which are meant for OpenAI alone."""
        for name in set(request.headers) - _HEADERS:
            del request.headers[name]
        if self._endpoint.key:
            request.headers["authorization"] = f"Bearer {self._endpoint.key}"

    def _without_key(self, text: str) -> str:
        key = self._endpoint.key or ""
        return text.replace(key, "[key]") if len(key) >= 8 else text  # a shorter one is a placeholder, such as "none"


def _status_within(text: str) -> int:
    """Some gateways send an error or a web page with status 200. Stored as a reply, it would be replayed for ever."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return 502
    if not isinstance(body, dict) or not (error := body.get("error")) or body.get("choices"):
        return 200
    code = error.get("code") if isinstance(error, dict) else None
    return 400 if _FILTERED.search(text) else code if isinstance(code, int) and code >= 400 else 502


def _retry_after(headers: httpx2.Headers) -> float | None:
    value = headers.get("retry-after", "")
    with suppress(ValueError):
        return float(value)
    with suppress(ValueError):
        return parsedate_to_datetime(value).timestamp() - time.time()
    return None
