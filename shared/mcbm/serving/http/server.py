"""The one way to start an HTTP server."""

import asyncio
import contextlib
import selectors
import socket
import time
from collections.abc import AsyncIterator, Callable, Iterator

import uvicorn
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from mcbm.errors import UnavailableError
from mcbm.serving.access import Access

_LAST_CALL_S = 2  # longer than a refused client is told to wait


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The process may have a gRPC server too, so when to stop is the caller's decision."""
        yield


@contextlib.asynccontextmanager
async def http_server(app: ASGIApp, access: Access, port: int, *, drain_s: int = 30) -> AsyncIterator[int]:
    """Serve inside the block, which is given the port. On leaving it, running requests get `drain_s` to finish."""
    family = socket.AF_INET6 if ":" in access.host else socket.AF_INET
    try:
        listener = socket.create_server((access.host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise UnavailableError(f"Cannot listen on {access.address(port)} ({error}). Choose another port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    closing = False

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        async def marked(message: Message) -> None:
            if closing and message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (b"connection", b"close")]
            await send(message)

        await app(scope, receive, marked)

    config = uvicorn.Config(
        serve,
        log_config=None,
        access_log=False,
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=75,  # longer than load balancers keep an idle connection
        timeout_graceful_shutdown=drain_s,
    )
    server = _Server(config)
    serving = asyncio.create_task(server.serve([listener]))
    try:
        while not (server.started or serving.done()):
            await asyncio.sleep(0.005)
        yield listener.getsockname()[1]
    finally:
        # uvicorn drops a connection that looks idle, even with a request on its way. So first take no new
        # connections, and tell each client that calls in the next moment to close its own.
        await _until(lambda: not _has_callers(listener))
        closing = True
        for acceptor in server.servers if server.started else ():
            acceptor.close()
        await asyncio.sleep(0.05)  # for the connections just taken to be counted
        await _until(lambda: not server.server_state.connections)
        server.should_exit = True
        await serving


def _has_callers(listener: socket.socket) -> bool:
    """Whether the kernel holds connections that we have not taken yet. Closing the listener would reset them."""
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        return bool(selector.select(0))


async def _until(done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _LAST_CALL_S
    while not done() and time.monotonic() < deadline:
        await asyncio.sleep(0.002)
