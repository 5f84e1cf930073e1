"""A run on a server, from the user's machine. It needs the server's API key, and no access to its store."""

import contextlib
import hashlib
import re
import time
from pathlib import Path
from typing import Any

import httpx
import torch

from mcbm.errors import InputError, McbmError, TooLargeError, UnavailableError
from mcbm.progress import Progress
from mcbm.run_folder import RunFolder, check_outside
from mcbm.services.activation_extractor.preparation import prepare
from mcbm.services.orchestrator.publishing import publish
from mcbm.services.orchestrator.runs.bucket_data import upload
from mcbm.services.orchestrator.runs.records import RunStatus
from mcbm.services.orchestrator.runs.request import MAX_UPLOAD_BYTES, RunRequest, files_of, in_s3
from mcbm.serving.access import api_key
from mcbm.serving.http.status import error_from
from mcbm.settings.run import FitSettings
from mcbm.store import Store

_POLL_S = 0.3
_PASSING = (502, 503, 504)
_ADVICE = {413: " A proxy in front of the server limits uploads: raise its limit to 2 GB."}


class Server:
    """Every call is safe to repeat, so once the server has answered, each is repeated for `patience` seconds."""

    def __init__(self, url: str, progress: Progress, patience: float = 900) -> None:
        if (key := api_key()) is None:
            raise InputError("--server needs the server's key in the environment variable MCBM_API_KEY.")
        if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", url):
            raise InputError("--server takes the address of the runs API, such as http://127.0.0.1:8080.")
        self.url, self._progress, self._patience, self._answered = url.rstrip("/"), progress, patience, False
        try:
            headers = {"Authorization": f"Bearer {key}"}
            self.http = httpx.Client(base_url=url, headers=headers, timeout=httpx.Timeout(120, connect=10))
        except httpx.InvalidURL as error:
            raise InputError(f"--server cannot be used: {error}.") from None

    def call(self, method: str, path: str, body: bytes | None = None, *, absent_ok: bool = False) -> httpx.Response:
        since = None
        while True:
            try:
                response = self.http.request(method, path, content=body)
                cause = _detail(response) if response.is_error or response.is_redirect else ""
                if not cause or (absent_ok and response.status_code == 404):
                    self._answered = True
                    return response
                # A POST's 429 says that the server has all the runs that it takes. Any other is a proxy's rate limit.
                if response.status_code not in _PASSING and (response.status_code != 429 or method == "POST"):
                    raise error_from(response.status_code, cause)
            except httpx.TransportError as error:
                cause = str(error) or type(error).__name__
            if not self._answered:
                raise UnavailableError(f"{self.url} does not answer ({cause}). Check the address, and that it is up.")
            if since is None:
                since = time.monotonic()
                self._progress.note(f"Lost {self.url} ({cause}). Trying again.")
            if time.monotonic() - since > self._patience:
                raise UnavailableError(f"{self.url} is still lost. Run the same command again to pick the run up.")
            time.sleep(1)

    def check(self, request: RunRequest) -> None:
        """Raise what starting this run would, or that some other server is at this address."""
        if self.call("POST", "/v1/runs/check", request.model_dump_json().encode(), absent_ok=True).status_code != 204:
            raise InputError(f"{self.url} is not mcbm's runs API. Give --server the orchestrator's address and port.")

    def status(self, method: str, path: str, request: RunRequest | None = None) -> RunStatus:
        body = request.model_dump_json().encode() if request else None
        return RunStatus.model_validate_json(self.call(method, path, body).content)


def _detail(response: httpx.Response) -> str:
    if response.has_redirect_location:
        return f"{response.request.url} redirects to {response.headers['location']:.200}. Correct --server."
    try:
        return str(response.json()["detail"])
    except (ValueError, LookupError, TypeError):  # from a proxy, or in answer to HEAD
        status = response.status_code
        return f"{response.request.url} answered with status {status}.{_ADVICE.get(status, '')}"


class ServerBlobs:
    """The part of a server's store that its API offers: files named after their contents."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def __str__(self) -> str:
        return self._server.url

    def get(self, name: str) -> bytes | None:
        response = self._server.call("GET", f"/v1/store/{name}", absent_ok=True)
        return response.content if response.is_success else None

    def put(self, name: str, data: bytes) -> None:
        if len(data) > MAX_UPLOAD_BYTES:
            raise TooLargeError("A server takes files of up to 2 GB, and the model is larger. Fit without --server.")
        self._server.call("PUT", f"/v1/store/{name}", data)

    def has(self, name: str) -> bool:
        return self._server.call("HEAD", f"/v1/store/{name}", absent_ok=True).is_success

    def names(self, folder: str) -> list[str]:
        raise McbmError(f"{self} does not list its store.")

    def delete(self, name: str) -> None:
        raise McbmError(f"{self} does not delete from its store.")


def fit_on_server(
    url: str,
    data: Path,
    out: Path,
    settings: FitSettings,
    progress: Progress,
    module: torch.nn.Module | None = None,
    transform: object | None = None,
) -> dict[str, Any]:
    """Fit a model on the server at `url`, and fill the run folder `out`. Returns its metrics."""
    folder, server = RunFolder(out), Server(url, progress)
    folder.check_free()
    check_outside(data, out)
    with server.http:
        store, name = Store(ServerBlobs(server)), served_name(folder.name)
        shared = settings.for_run().model_dump(mode="json")
        # Before any image is read or sent, so that a wrong key or a refused setting costs nothing.
        server.check(RunRequest(name=name, settings=shared))
        if not in_s3(data):
            dataset = upload(prepare(data, settings, progress, module, transform), store, progress)
            request = RunRequest(name=name, dataset=dataset, settings=shared)
        elif module is None:
            files = {setting: _send(path, store) for setting, path in files_of(settings).items() if setting != "store"}
            given = settings.model_dump(mode="json", exclude={"store"})
            request = RunRequest(name=name, data=data.as_posix().replace("/", "//", 1), settings=given | files)
        else:
            raise InputError("A server cannot be sent a module for images in S3. Name the model, or use local images.")
        folder.claim()
        status = _follow(server, server.status("POST", "/v1/runs", request), progress)
        if status.result is None:
            raise McbmError(status.error or f"Run {status.id} was cancelled. Run the same command again to carry on.")
        metrics = publish(status.result, store, folder, progress=progress)
    progress.note(f"The server now serves this model as {name}.")
    return metrics


def served_name(folder: str) -> str:
    """The folder's own name if a URL can hold it as it is. Otherwise a hash keeps different names apart."""
    name = re.sub(r"[^A-Za-z0-9_.-]+", "-", folder).lstrip("_.-")[:63]
    return (
        name if name == folder else f"{name[:54]}-{hashlib.sha256(ascii(folder).encode()).hexdigest()[:8]}".lstrip("-")
    )


def _send(path: Path, store: Store) -> str:
    """How the server can find a file that a setting names."""
    if in_s3(path):
        return path.as_posix()
    data, suffix = path.read_bytes(), path.suffix.lower()
    suffix = suffix if re.fullmatch(r"\.[a-z]{1,12}", suffix) else ".txt"
    if not store.blobs.has(name := f"objects/{hashlib.sha256(data).hexdigest()}{suffix}"):
        store.blobs.put(name, data)
    return name


def _follow(server: Server, status: RunStatus, progress: Progress) -> RunStatus:
    path, shown = f"/v1/runs/{status.id}", RunStatus(id=status.id, name=status.name)
    progress.note(f"Following {server.url}{path}. Ctrl-C cancels it.")
    try:
        while True:
            for note in status.notes[len(shown.notes) :]:
                progress.note(note)
            for activity, step in status.progress.items():
                if step != shown.progress.get(activity):
                    progress.update(activity, step.done, step.total)
            if status.finished:
                return status
            time.sleep(_POLL_S)
            shown, status = status, server.status("GET", path)
    except KeyboardInterrupt:
        cancelled = False
        with contextlib.suppress(httpx.TransportError):
            cancelled = server.http.delete(path, timeout=10).is_success
        if not cancelled:
            progress.note(f"The run could not be cancelled, and may go on. Send DELETE to {server.url}{path}.")
        raise
