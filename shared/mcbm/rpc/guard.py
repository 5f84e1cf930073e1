"""What happens round every gRPC call: the key is checked, errors become statuses, and the call is counted."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import grpc
from grpc import StatusCode
from grpc.aio import ServicerContext
from prometheus_client import Counter, Histogram

from mcbm.errors import McbmError
from mcbm.rpc.status import status_of
from mcbm.serving.access import Access
from mcbm.serving.logs import log

_HEALTH = "/grpc.health.v1.Health/"
_MAX_DETAILS = 2000  # characters; clients drop trailers of more than 8 kB
_CALLS = Counter("mcbm_grpc_requests", "gRPC calls that have ended", ["method", "code"])
_SECONDS = Histogram(
    "mcbm_grpc_request_seconds",
    "How long gRPC calls took",
    ["method"],
    buckets=(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600),
)


class Guard(grpc.aio.ServerInterceptor):
    """Handlers must be coroutines, or async generators where they stream."""

    def __init__(self, access: Access) -> None:
        self._access = access

    async def intercept_service(self, continuation: Callable[[Any], Awaitable[Any]], handler_call_details: Any) -> Any:
        method, handler = handler_call_details.method, await continuation(handler_call_details)
        if handler is None or method.startswith(_HEALTH):
            return handler
        try:
            self._access.check(dict(handler_call_details.invocation_metadata).get("authorization"))
        except McbmError as error:
            return _refusal(method, error)
        kind = "_".join(
            "stream" if many else "unary" for many in (handler.request_streaming, handler.response_streaming)
        )
        behaviour = getattr(handler, kind)

        async def reply(request: Any, context: ServicerContext[Any, Any]) -> Any:
            async with _observed(method, context):
                return await behaviour(request, context)

        async def replies(request: Any, context: ServicerContext[Any, Any]) -> AsyncIterator[Any]:
            async with _observed(method, context), contextlib.aclosing(behaviour(request, context)) as messages:
                async for message in messages:
                    yield message

        return handler._replace(**{kind: replies if handler.response_streaming else reply})


def _refusal(method: str, error: McbmError) -> Any:
    async def refuse(_: Any, context: ServicerContext[Any, Any]) -> None:
        async with _observed(method, context):
            raise error

    # A streaming handler starts before the request is read, so a stranger's message is never held in memory.
    return grpc.stream_unary_rpc_method_handler(refuse)


@contextlib.asynccontextmanager
async def _observed(method: str, context: ServicerContext[Any, Any]) -> AsyncIterator[None]:
    start, code, details = time.perf_counter(), StatusCode.OK, ""
    try:
        yield
    except McbmError as error:
        code, details = status_of(error), str(error)
    except (asyncio.CancelledError, GeneratorExit):
        code = StatusCode.CANCELLED
        raise
    except grpc.aio.AbortError:
        code = context.code()
        raise
    except Exception:
        log.exception("call failed", method=method)
        code, details = StatusCode.INTERNAL, "The server failed. Its log says why."
    finally:
        seconds = time.perf_counter() - start
        _CALLS.labels(method, code.name).inc()
        _SECONDS.labels(method).observe(seconds)
        level = log.debug if code in (StatusCode.OK, StatusCode.RESOURCE_EXHAUSTED) else log.info
        level("call", method=method, code=code.name, seconds=round(seconds, 4))
    if code != StatusCode.OK:
        await context.abort(code, details[:_MAX_DETAILS])
