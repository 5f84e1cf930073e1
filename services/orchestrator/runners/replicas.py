"""The way to a service's replicas, whichever they are just now."""

import time
from pathlib import Path

import grpc

_FRESH_S = 2
_OPTIONS = [
    ("grpc.lb_policy_name", "round_robin"),
    ("grpc.enable_http_proxy", 0),
    ("grpc.service_config_disable_resolution", 1),
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # A node that loses power closes no connection, and a task may be silent for hours.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Replicas:
    """`address` is a gRPC target, or `file:PATH` for a file that lists `IP:PORT` addresses."""

    def __init__(self, address: str) -> None:
        self.address = address
        self._open()

    def refresh(self) -> None:
        """Look the replicas up again. Running calls keep the old channel, which closes when the last of them ends."""
        if time.monotonic() - self._opened > _FRESH_S:
            self._open()

    def _open(self) -> None:
        target = self.address
        if target.startswith("file:"):
            target = "ipv4:" + ",".join(Path(target.removeprefix("file:")).read_text("utf-8").split())
        self.channel, self._opened = grpc.insecure_channel(target, _OPTIONS), time.monotonic()
