"""Error kinds to HTTP responses, and back."""

from typing import Any

from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from mcbm import errors
from mcbm.errors import McbmError

_STATUSES: dict[type, int] = {
    errors.InputError: 422,
    errors.TooLargeError: 413,
    errors.NotFoundError: 404,
    errors.BusyError: 429,
    errors.UnavailableError: 503,
    errors.UnauthenticatedError: 401,
    errors.ForbiddenError: 403,
    McbmError: 409,
}
_KINDS = {status: kind for kind, status in _STATUSES.items()}
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}


class Problem(BaseModel):
    """The body of every error."""

    detail: str = Field(description="What happened, and what to do next")


def status_of(error: McbmError) -> int:
    return next(_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES)


def response_for(error: McbmError) -> JSONResponse:
    status = status_of(error)
    return JSONResponse({"detail": str(error).encode(errors="replace").decode()}, status, _HEADERS.get(status))


def error_from(status: int, detail: str) -> McbmError:
    error: McbmError = _KINDS.get(status, McbmError)(detail)
    return error


def problems(*kinds: type[McbmError]) -> dict[int | str, dict[str, Any]]:
    """A route's `responses`, for OpenAPI."""
    return {_STATUSES[kind]: {"model": Problem, "description": kind.__doc__} for kind in kinds}
