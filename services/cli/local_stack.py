"""MinIO, the six services and the orchestrator, as processes on this machine."""

import contextlib
import fcntl
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import TracebackType
from typing import Self

import httpx
from minio import Minio

from mcbm.errors import InputError, NotFoundError, UnavailableError
from mcbm.serving.access import api_key
from mcbm.settings.service import STAGE_SERVICES

DATA_BUCKET = "data"
_HOST = "127.0.0.1"
_START_S = 300
_STOP_S = 35


@dataclass
class Member:
    """One process, and how to start it again."""

    command: list[str]
    environment: dict[str, str]
    log: Path
    port: int
    grpc_port: int | None = None
    probe: str = "/readyz"

    def start(self) -> None:
        with self.log.open("ab") as log:
            # In a session of its own, so that Ctrl-C reaches only the stack, which stops its members in order.
            self.process = subprocess.Popen(
                self.command,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def url(self) -> str:
        return f"http://{_HOST}:{self.port}"


class Stack:
    """All state is in `home`, so a stack started there again carries on with its runs. Port 0 is any free one."""

    def __init__(
        self,
        home: Path,
        *,
        port: int = 0,
        inference_port: int = 0,
        grpc_port: int = 0,
        s3_port: int = 0,
        replicas: Mapping[str, int] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> None:
        if (minio := shutil.which("minio")) is None:
            raise NotFoundError(
                "`minio` is not on the PATH. Install it with `micromamba install -c conda-forge minio-server`."
            )
        self.home, self._replicas, self._taken = home.resolve(), replicas or {}, set[int]()
        self.home.mkdir(parents=True, exist_ok=True, mode=0o700)
        self._lock = (self.home / "lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"A stack is already running in {home}. Stop it, or pass another --home.") from None
        (self.home / "logs").mkdir(exist_ok=True)
        self.key, password, s3_port = (
            api_key() or self._secret("api-key"),
            self._secret("s3-secret"),
            self._port(s3_port),
        )
        self.environment = {
            "MCBM_DATA_BUCKETS": DATA_BUCKET,
            **os.environ,
            "MCBM_API_KEY": self.key,
            "MCBM_HOST": _HOST,
            "MCBM_S3_ENDPOINT": f"http://{_HOST}:{s3_port}",
            "MCBM_S3_ACCESS_KEY": "mcbm",
            "MCBM_S3_SECRET_KEY": password,
            **{f"MCBM_{name.upper()}_ADDRESS": f"file:{self.home / name}.addresses" for name in STAGE_SERVICES},
            **(environment or {}),
        }
        root = {
            "MINIO_ROOT_USER": "mcbm",
            "MINIO_ROOT_PASSWORD": password,
            "MINIO_UPDATE": "off",
            "MINIO_BROWSER": "off",
        }
        command = [minio, "server", "--address", f"{_HOST}:{s3_port}", "--certs-dir", str(self.home / "certs")]
        self.members = {
            "minio": Member(
                [*command, str(self.home / "minio")],
                os.environ | root,
                self.home / "logs" / "minio.log",
                s3_port,
                probe="/minio/health/cluster",
            ),
            "orchestrator": self._service("orchestrator", "orchestrator", self._port(port), None),
            "inference": self._service("inference", "inference", self._port(inference_port), self._port(grpc_port)),
        }
        self.s3 = Minio(f"{_HOST}:{s3_port}", access_key="mcbm", secret_key=password, secure=False)

    def __enter__(self) -> Self:
        with contextlib.ExitStack() as undo:
            undo.push(self)
            for member in self.members.values():
                member.start()
            for service in STAGE_SERVICES:
                for _ in range(self._replicas.get(service, 1)):
                    self.add(service)
            self.wait(*self.members)
            if not self.s3.bucket_exists(DATA_BUCKET):
                self.s3.make_bucket(DATA_BUCKET)
            undo.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        # Runs end with the orchestrator, which leaves the services little to drain. All of them need the store.
        try:
            for names in (["orchestrator"], self.members.keys() - {"orchestrator", "minio"}, ["minio"]):
                self.stop(*names)
        finally:
            for member in self.members.values():
                if hasattr(member, "process"):
                    member.process.kill()
            self._lock.close()

    def add(self, service: str) -> str:
        """Start one more replica, which runs will find. Returns its name."""
        siblings = [member for name, member in self.members.items() if name.startswith(service)]
        name = f"{service}-{len(siblings) + 1}"
        self.members[name] = member = self._service(service, name, self._port(0), self._port(0))
        draft = self.home / "addresses.part"
        draft.write_text("\n".join(f"{_HOST}:{replica.grpc_port}" for replica in [*siblings, member]), "utf-8")
        draft.replace(self.home / f"{service}.addresses")
        member.start()
        return name

    def wait(self, *names: str) -> None:
        """Return once these members are ready."""
        deadline = time.monotonic() + _START_S
        with httpx.Client(trust_env=False) as http:
            for name in names:
                member = self.members[name]
                while True:
                    with contextlib.suppress(httpx.TransportError):
                        if http.get(member.url + member.probe).is_success:
                            break
                    if member.process.poll() is not None or time.monotonic() > deadline:
                        last = member.log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
                        raise UnavailableError(f"{name} did not start. {member.log} ends: {last}")
                    time.sleep(0.1)

    def stop(self, *names: str) -> None:
        """Let these members drain, side by side."""
        running = [self.members[name].process for name in names if hasattr(self.members[name], "process")]
        for process in running:
            process.terminate()
        for process in running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_S)
            process.kill()
            process.wait()

    def revive(self) -> list[str]:
        """Start the members that have ended, and return their names."""
        ended = [name for name, member in self.members.items() if member.process.poll() is not None]
        for name in ended:
            self.members[name].start()
        return ended

    def _service(self, service: str, name: str, port: int, grpc_port: int | None) -> Member:
        command = [sys.executable, "-m", "mcbm.services.cli", "service", service.replace("_", "-")]
        environment = self.environment | {"MCBM_PORT": str(port), "MCBM_GRPC_PORT": str(grpc_port or "")}
        return Member(command, environment, self.home / "logs" / f"{name}.log", port, grpc_port)

    def _secret(self, name: str) -> str:
        if not (path := self.home / name).exists():
            path.touch(mode=0o600)
            path.write_text(secrets.token_hex(24), "ascii")
        return path.read_text("ascii").strip()

    def _port(self, wanted: int) -> int:
        try:
            with socket.create_server((_HOST, wanted)) as listener:
                port: int = listener.getsockname()[1]
        except OSError as error:
            raise UnavailableError(f"Cannot listen on port {wanted} ({error.strerror}). Choose another.") from None
        if port in self._taken:
            if wanted:
                raise InputError(f"Port {wanted} is given twice. Give each server its own.")
            return self._port(0)
        self._taken.add(port)
        return port
