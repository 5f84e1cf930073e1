"""Real servers as child processes on 127.0.0.1, for benchmarks and system tests."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import httpx

_START_SECONDS = 180


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    url: str
    log: Path
    grpc: str = ""
    management: str = ""

    def records(self) -> list[dict[str, object]]:
        return _records(self.log)


@contextlib.contextmanager
def mcbm_serve(*arguments: object, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    command = [sys.executable, "-m", "mcbm.services.cli", "serve", *map(str, arguments), "--port=0", "--grpc-port=0"]
    with tempfile.TemporaryDirectory() as folder, _child(command, Path(folder), env or {}) as (process, log):
        _wait(process, log, lambda: any(record["event"] == "serving" for record in _records(log)))
        (serving,) = (record for record in _records(log) if record["event"] == "serving")
        yield Server(process, str(serving["url"]), log, grpc=str(serving["grpc"]))


@contextlib.contextmanager
def torchserve(archive: Path, *, load: bool = True, env: Mapping[str, str] | None = None) -> Iterator[Server]:
    """Without `load`, the caller registers the archive through the management API."""
    url, management = (f"http://127.0.0.1:{_free_port()}" for _ in range(2))
    settings = {
        "inference_address": url,
        "management_address": management,
        "metrics_address": f"http://127.0.0.1:{_free_port()}",
        "grpc_inference_address": "127.0.0.1",
        "grpc_management_address": "127.0.0.1",
        "grpc_inference_port": _free_port(),
        "grpc_management_port": _free_port(),
        "disable_system_metrics": "true",
    }
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "config.properties")
        config.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        command = [
            *(str(Path(sys.executable).with_name("torchserve")), "--start", "--foreground", "--ncs"),
            *("--ts-config", str(config), "--model-store", str(archive.resolve().parent), "--disable-token-auth"),
            *(["--models", archive.name] if load else ["--enable-model-api"]),
        ]

        def ready() -> bool:
            with contextlib.suppress(httpx.TransportError):
                reply = httpx.get(f"{management}/models/{archive.stem if load else ''}", trust_env=False)
                return reply.is_success and (not load or "READY" in reply.text)
            return False

        # Its process id file and its workers' sockets go to the temporary folder.
        with _child(command, Path(folder), {"TMPDIR": folder, "TEMP": folder, **(env or {})}) as (process, log):
            _wait(process, log, ready)
            yield Server(process, url, log, management=management)


@contextlib.contextmanager
def _child(command: list[str], folder: Path, env: Mapping[str, str]) -> Iterator[tuple[subprocess.Popen[bytes], Path]]:
    log = folder / "output.log"
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("MCBM_")}
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, stdout=output, stderr=output, cwd=folder, env=inherited | dict(env), start_new_session=True
        )
    try:
        yield process, log
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait(process: subprocess.Popen[bytes], log: Path, ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"The server did not start:\n{log.read_text()[-4000:]}")
        time.sleep(0.1)


def _records(log: Path) -> list[dict[str, object]]:
    return [json.loads(line) for line in log.read_text().splitlines() if line.startswith("{") and line.endswith("}")]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])
