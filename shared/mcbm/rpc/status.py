"""Error kinds to gRPC status codes, and back."""

import grpc
from grpc import StatusCode

from mcbm import errors
from mcbm.errors import McbmError

_CODES: dict[type, StatusCode] = {
    errors.InputError: StatusCode.INVALID_ARGUMENT,
    errors.TooLargeError: StatusCode.OUT_OF_RANGE,  # not RESOURCE_EXHAUSTED, which clients retry
    errors.NotFoundError: StatusCode.NOT_FOUND,
    errors.BusyError: StatusCode.RESOURCE_EXHAUSTED,
    errors.UnavailableError: StatusCode.UNAVAILABLE,
    errors.UnauthenticatedError: StatusCode.UNAUTHENTICATED,
    errors.ForbiddenError: StatusCode.PERMISSION_DENIED,
    McbmError: StatusCode.FAILED_PRECONDITION,
}
_KINDS = {code: kind for kind, code in _CODES.items()}


def status_of(error: McbmError) -> StatusCode:
    return next(_CODES[kind] for kind in type(error).__mro__ if kind in _CODES)


def error_from(failure: grpc.RpcError) -> McbmError:
    """What the server raised, as far as its status tells. Any other failure is a plain `McbmError`."""
    code, details = failure.code(), failure.details() or ""
    error: McbmError = _KINDS[code](details) if code in _KINDS else McbmError(f"{code.name}: {details}")
    return error
