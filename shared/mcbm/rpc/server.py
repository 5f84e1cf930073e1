"""The one way to start a gRPC server."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from dataclasses import dataclass

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from mcbm.errors import UnavailableError
from mcbm.rpc.guard import Guard
from mcbm.serving.access import Access

_MAX_CONNECTION_AGE_S = 60  # Clients look for new replicas only when a connection closes.


@dataclass(frozen=True)
class GrpcServer:
    port: int
    _health: health.aio.HealthServicer

    async def stop_being_ready(self) -> None:
        """Report NOT_SERVING from now on, while still taking calls."""
        await self._health.enter_graceful_shutdown()


@contextlib.asynccontextmanager
async def grpc_server(
    services: Mapping[str, Callable[[grpc.aio.Server], None]],
    access: Access,
    port: int,
    *,
    max_message_bytes: int = 4 * 2**20,
    longest_call_s: float = 60,
    drain_s: float = 30,
    options: Mapping[str, int] | None = None,
) -> AsyncIterator[GrpcServer]:
    """Serve inside the block. On leaving it, refuse new calls and give running ones `drain_s` to finish.

    Args:
        services: each service's full name, and a function that adds it to a server.
        port: 0 picks a free one.
        longest_call_s: how long a call may outlive the recycling of its connection.
        options: further gRPC channel arguments.
    """
    arguments = {
        "grpc.max_receive_message_length": max_message_bytes,
        "grpc.max_connection_age_ms": _MAX_CONNECTION_AGE_S * 1000,
        "grpc.max_connection_age_grace_ms": int(longest_call_s * 1000),
        "grpc.so_reuseport": 0,  # or a second server would silently share the port
        "grpc.keepalive_time_ms": 30_000,
        "grpc.http2.min_ping_interval_without_data_ms": 5_000,
        **(options or {}),
    }
    server = grpc.aio.server(interceptors=[Guard(access)], options=list(arguments.items()))
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    for name, add in services.items():
        add(server)
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([*services, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    try:
        running = GrpcServer(server.add_insecure_port(access.address(port)), checks)
    except RuntimeError:
        raise UnavailableError(f"Cannot listen on {access.address(port)}. Choose another port for gRPC.") from None
    await server.start()
    try:
        yield running
    finally:
        await running.stop_being_ready()
        await server.stop(drain_s)
