"""The runs API and its client, over HTTP, on a folder store. No run is carried out here."""

import hashlib
import time
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import torch

from mcbm.artifacts.shards import Matrix
from mcbm.errors import InputError, McbmError, UnauthenticatedError, UnavailableError
from mcbm.progress import Silent
from mcbm.services.orchestrator.runs import demand
from mcbm.services.orchestrator.runs.client import Server, ServerBlobs, fit_on_server, served_name
from mcbm.services.orchestrator.runs.records import Runs
from mcbm.services.orchestrator.runs.request import RunRequest
from mcbm.services.orchestrator.runs.rest import runs_app
from mcbm.services.orchestrator.runs.supervisor import Supervisor
from mcbm.serving.http import http_server
from mcbm.settings.run import FitSettings
from mcbm.settings.service import STAGE_SERVICES, OrchestratorSettings, ServiceSettings
from mcbm.store import FolderBlobs, Store
from tests.orchestrator.serving import KEY, in_thread

BIRDS = {"name": "birds", "data": "s3://data/birds"}
LLM = "http://127.0.0.1:1/v1"  # never called


class Launcher:
    def __init__(self):
        self.running, self.reason = set(), None

    def ensure(self, run):
        self.running.add(run)
        return self.reason

    def stop(self, run):
        self.running.discard(run)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MCBM_API_KEY", KEY)
        addresses = {f"{service}_address": "unused" for service in STAGE_SERVICES}
        settings = OrchestratorSettings(**addresses, data_buckets="data, more", max_runs=2, llm_url=LLM)
        blobs, launcher = FolderBlobs(tmp_path_factory.mktemp("store")), Launcher()
        supervisor = Supervisor(Runs(blobs), launcher, settings)
        app = runs_app(supervisor, settings.access, {"annotator": 3}, lambda: True)
        with in_thread(http_server(app, settings.access, 0)) as port:
            url = f"http://127.0.0.1:{port}"
            with httpx.Client(base_url=url, headers={"Authorization": f"Bearer {KEY}"}) as http:
                yield SimpleNamespace(
                    url=url, http=http, blobs=blobs, launcher=launcher, supervisor=supervisor, settings=settings
                )


@pytest.fixture
def api(served):
    yield served
    served.launcher.reason = None
    for run in served.supervisor.runs.unfinished():
        served.supervisor.cancel(run)


def test_a_run_is_started_followed_and_cancelled(api):
    started = api.http.post("/v1/runs", json=BIRDS)
    run = started.json()["id"]
    assert (started.status_code, api.launcher.running) == (202, {run})
    assert api.http.get(f"/v1/runs/{run}").json()["state"] == "waiting"

    assert api.http.delete(f"/v1/runs/{run}").json()["state"] == "cancelled"

    api.supervisor.tend_all()
    assert (api.launcher.running, api.http.get("/v1/runs").json()) == (set(), [])
    assert api.http.post("/v1/runs", json=BIRDS).json()["id"] != run


def test_a_repeated_request_gets_the_same_run_and_a_rival_for_its_name_is_refused(api):
    first, second = (api.http.post("/v1/runs", json=BIRDS).json() for _ in range(2))
    rival = api.http.post("/v1/runs", json=BIRDS | {"settings": {"ncc": 9}})

    assert first["id"] == second["id"]
    assert rival.status_code == 409 and first["id"] in rival.json()["detail"]


def test_runs_past_the_limit_are_refused(api):
    assert [api.http.post("/v1/runs", json=BIRDS | {"name": name}).status_code for name in "abc"] == [202, 202, 429]


def test_a_new_orchestrator_picks_up_unfinished_runs(api):
    run = api.http.post("/v1/runs", json=BIRDS).json()["id"]

    Supervisor(Runs(api.blobs), launcher := Launcher(), api.settings).tend_all()

    assert launcher.running == {run}


def test_a_run_whose_process_is_given_up_fails_with_the_reason(api):
    run = api.http.post("/v1/runs", json=BIRDS).json()["id"]
    api.launcher.reason = "Out of memory."

    api.supervisor.tend_all()

    status = api.http.get(f"/v1/runs/{run}").json()
    assert status["state"] == "failed" and "Out of memory." in status["error"]
    api.launcher.stop(run)


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"name": "../tasks/x"}, 422, "name"),
        ({"data": None}, 422, "where the images are"),
        ({"data": "/srv/images"}, 422, "s3://bucket/folder"),
        ({"data": "s3://data/../mcbm"}, 422, "s3://bucket/folder"),
        ({"data": "s3://mcbm/objects"}, 403, "MCBM_DATA_BUCKETS"),
        ({"data": None, "dataset": {"kind": "Dataset", "digest": "0" * 64}}, 404, "no such data set"),
        ({"settings": {"nc": 5}}, 422, "Did you mean ncc"),
        ({"settings": {"classes": "classes.txt"}}, 422, "s3://bucket/folder"),
        ({"settings": {"vocabulary": "s3://other/words.txt"}}, 403, "MCBM_DATA_BUCKETS"),
        ({"settings": {"weights": "s3://data/best.pt"}}, 422, "safetensors"),
        ({"settings": {"store": "s3://data/store"}}, 422, "its own store"),
        ({"settings": {"model": str(Path.cwd())}}, 403, "MCBM_CLASSIFIERS"),
        ({"settings": {"model": "tests"}}, 403, "MCBM_CLASSIFIERS"),  # a folder where the server runs
        ({"settings": {"model": "someone/custom-code"}}, 403, "MCBM_CLASSIFIERS"),
        ({"settings": {"image_text_model": "./models"}}, 403, "MCBM_IMAGE_TEXT_MODELS"),
        ({"settings": {"part_model": "./models"}}, 403, "MCBM_PART_MODELS"),
        ({"settings": {"judge": "./models"}}, 403, "MCBM_IMAGE_TEXT_MODELS"),
        ({"settings": {"llm": {"text_model": "./models"}}}, 403, "MCBM_TEXT_MODELS"),
        ({"settings": {"llm": {"model": "m", "url": "http://127.0.0.1:2/v1"}}}, 403, "its own LLM"),
        ({"settings": {"domain": "x" * 2**20}}, 413, "1 MB"),
    ],
)
def test_a_request_that_cannot_or_may_not_be_met_starts_nothing(api, change, status, words):
    response = api.http.post("/v1/runs", json=BIRDS | change)

    assert (response.status_code, api.launcher.running) == (status, set())
    assert words in response.json()["detail"]


def test_a_run_uses_the_operators_llm(api):
    request = RunRequest(**BIRDS, settings={"llm": {"model": "m"}})

    assert request.checked_settings(api.settings).llm.url == LLM


def test_only_probes_and_demand_are_open_without_the_key(api):
    with httpx.Client(base_url=api.url) as stranger:
        paths = api.http.get("/openapi.json").json()["paths"]
        calls = [(method, path) for path in paths for method in paths[path]]
        answered = {path for method, path in calls if stranger.request(method, path).status_code != 401}

        assert answered == {"/healthz", "/readyz", "/v1/demand"}
        assert stranger.get("/v1/demand").json() == {"annotator": 3}


def test_a_service_does_not_start_without_a_long_key(monkeypatch):
    monkeypatch.setenv("MCBM_API_KEY", "short-secret")

    with pytest.raises(InputError, match=r"MCBM_API_KEY.*16") as refusal:
        ServiceSettings.read()
    assert "short-secret" not in str(refusal.value)


def test_an_artifact_passes_through_the_api_both_ways(api):
    store = Store(ServerBlobs(Server(api.url, Silent())))

    ref = store.save(Matrix(values=torch.eye(2)))

    assert store.load(ref).values.equal(torch.eye(2)) and Store(api.blobs).load(ref).values.equal(torch.eye(2))


@pytest.mark.parametrize(
    ("name", "status"),
    [
        (f"objects/{hashlib.sha256(b'other').hexdigest()}.bin", 422),
        (f"photos/{'0' * 64}.safetensors", 422),
        (f"tasks/TrainSae/{'0' * 64}.json", 403),
        ("models/birds.json", 403),
    ],
)
def test_an_upload_can_only_take_the_name_of_its_contents(api, name, status):
    assert api.http.put(f"/v1/store/{name}", content=b"{}").status_code == status
    assert not api.blobs.has(name)


def test_a_wrong_key_is_found_before_any_image_is_read(api, monkeypatch, tmp_path):
    monkeypatch.setenv("MCBM_API_KEY", "another-key-entirely")

    with pytest.raises(UnauthenticatedError):
        fit_on_server(api.url, tmp_path / "absent", tmp_path / "run", FitSettings(), Silent())


def test_a_server_that_never_answered_is_not_waited_for(api):
    with in_thread(
        http_server(runs_app(api.supervisor, api.settings.access, {}, bool), api.settings.access, 0)
    ) as port:
        server = Server(f"http://127.0.0.1:{port}", Silent())

    with pytest.raises(UnavailableError, match="does not answer"):
        server.call("GET", "/v1/runs")


def answering(*replies):
    """A client whose calls get these replies, as a proxy or some other server would send them."""
    server, left = Server("http://127.0.0.1:1", Silent()), list(replies)
    server.http = httpx.Client(base_url=server.url, transport=httpx.MockTransport(lambda request: left.pop(0)))
    return server


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (httpx.Response(404, json={"detail": "Not Found"}), "is not mcbm's runs API"),
        (httpx.Response(200, html="<p>Sign in</p>"), "is not mcbm's runs API"),
        (httpx.Response(308, headers={"Location": "https://127.0.0.1:1/"}), "redirects to https://127.0.0.1:1/"),
        (httpx.Response(413, html="<p>Too large</p>"), "raise its limit"),
        (httpx.Response(429, json={"detail": "Too many runs."}), "Too many runs"),
    ],
)
def test_an_address_that_takes_no_runs_says_why(api, reply, message):
    with pytest.raises(McbmError, match=message):
        answering(reply).check(RunRequest(name="birds"))


def test_a_proxys_rate_limit_does_not_lose_the_run(api):
    status = httpx.Response(200, json={"id": "a", "name": "birds"})
    server = answering(httpx.Response(204), httpx.Response(429, text="Slow down"), status)
    server.check(RunRequest(name="birds"))

    assert server.status("GET", "/v1/runs/a").state == "waiting"


def test_any_folder_gives_a_name_that_a_server_takes():
    folders = ["birds", "my birds", "my  birds", "鳥", "猫", ".hidden", "x" * 200]
    names = [RunRequest(name=served_name(folder)).name for folder in folders]

    assert names[0] == "birds" and len(set(names)) == len(folders)


def test_demand_adds_up_live_runs_and_forgets_dead_ones(tmp_path, monkeypatch):
    blobs, now = FolderBlobs(tmp_path), time.time()
    demand.publish(blobs, "dead", {"annotator": 100})
    monkeypatch.setattr(demand, "time", SimpleNamespace(time=lambda: now + demand.LIFETIME_S + 5))
    demand.publish(blobs, "a", {"annotator": 3})
    demand.publish(blobs, "b", {"annotator": 4, "sae_trainer": 1})

    assert demand.total(blobs) == dict.fromkeys(STAGE_SERVICES, 0) | {"annotator": 7, "sae_trainer": 1}
