"""What happens round every HTTP request: the caller is checked, the body is limited, and the request is counted."""

import time
from collections.abc import Collection

from prometheus_client import Counter, Histogram
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcbm.errors import ForbiddenError, McbmError, TooLargeError
from mcbm.serving.access import Access, is_loopback
from mcbm.serving.http.status import response_for
from mcbm.serving.logs import log

_QUIET = ("/healthz", "/readyz", "/metrics")
_REQUESTS = Counter("mcbm_http_requests", "HTTP requests that have been answered", ["route", "status"])
_SECONDS = Histogram("mcbm_http_request_seconds", "How long HTTP requests took", ["route"])


class Guard:
    """Plain ASGI: Starlette's middleware class would cost a task and two queues for each request."""

    def __init__(self, app: ASGIApp, access: Access, public: Collection[str], max_body_bytes: int) -> None:
        self._app, self._access, self._max_body_bytes = app, access, max_body_bytes
        self._public = frozenset(public)
        self._public_folders = tuple(path for path in public if path.endswith("/") and path != "/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        start, status, received = time.perf_counter(), 500, 0

        async def limited() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        async def noted(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], (b"x-content-type-options", b"nosniff")]
            await send(message)

        try:
            self._check(scope, Headers(scope=scope))
            await self._app(scope, limited, noted)
        except McbmError as error:
            await response_for(error)(scope, receive, noted)
        finally:
            route, seconds = getattr(scope.get("route"), "path", "other"), time.perf_counter() - start
            _REQUESTS.labels(route, status).inc()
            _SECONDS.labels(route).observe(seconds)
            level = log.debug if status == 429 or route in _QUIET else log.info
            level("request", method=scope["method"], path=scope["path"], status=status, seconds=round(seconds, 4))

    def _check(self, scope: Scope, headers: Headers) -> None:
        if self._access.key is None:
            self._check_browser(scope["method"], headers)
        elif not (scope["path"] in self._public or scope["path"].startswith(self._public_folders)):
            self._access.check(headers.get("authorization"))
        if (length := headers.get("content-length", "")).isdecimal():
            self._check_size(int(length))

    def _check_browser(self, method: str, headers: Headers) -> None:
        """Without a key, nothing else stops a page on another site from using the user's browser to call us."""
        host = headers.get("host", "localhost")
        name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
        if not self._access.no_auth and not is_loopback(name):
            raise ForbiddenError(
                f"This server answers to localhost, not to {name}. Behind a proxy, set MCBM_API_KEY or pass --no-auth."
            )
        if method in ("GET", "HEAD", "OPTIONS"):
            return
        site, origin = headers.get("sec-fetch-site"), headers.get("origin")
        if site not in ("same-origin", "none") if site else origin and origin.partition("://")[2] != host:
            raise ForbiddenError("A page from another site may not call this server. Use the server's own page.")

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            limit = self._max_body_bytes // 2**20
            raise TooLargeError(f"The request is too large: the limit is {limit} MB. Send less at once.")
