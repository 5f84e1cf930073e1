"""The chart's own pods, run as processes beside a real control plane."""

import json
import os
import re
import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import yaml

from mcbm.services.orchestrator.runs import demand
from mcbm.settings.service import S3Settings
from mcbm.store.s3 import S3Blobs
from tests.system.cluster.control_plane import Release, eventually, running
from tests.system.cluster.metrics_adapter import relaying
from tests.system.cluster.node import Node

KEY, PASSWORD = secrets.token_hex(24), secrets.token_hex(24)
VALUES = {
    "gpu.enabled": False,
    "modelCache.shared": True,
    "autoscaling.idleSeconds": 0,
    "s3.dataBuckets": ["photos"],
    "stages.activation-extractor.cpu": 1,
}


@pytest.fixture(scope="module")
def site(cluster):
    """Every Deployment's pod and MinIO's, started and ready."""
    release = Release(cluster)
    values = {"api-key": KEY, "s3-access-key": "mcbm", "s3-secret-key": PASSWORD}
    cluster.create(release.path("v1", "secrets"), {"metadata": {"name": "mcbm"}, "stringData": values})
    notes = release.apply("install", VALUES)
    pods = eventually(lambda: len(pods := release.by_component("v1", "pods")) == 8 and pods)
    # Not under pytest's folder, whose path is too long for TorchServe's sockets.
    with tempfile.TemporaryDirectory() as folder, Node(release, Path(folder)) as node:
        for pod, process in [(pod, node.start(pod)) for pod in pods.values()]:
            node.wait_until_ready(pod, process)
        runs = httpx.Client(base_url=node.url("orchestrator"), headers={"Authorization": f"Bearer {KEY}"}, timeout=30)
        yield SimpleNamespace(release=release, node=node, runs=runs, notes=notes)
    release.helm("uninstall", release.name)


def pod_of(site, run):
    return next(
        (pod for pod in site.release.list("v1", "pods") if pod["metadata"]["labels"].get("mcbm/run") == run), None
    )


def bucket(site, name):
    endpoint = site.node.url("minio", 9000)
    return S3Blobs(S3Settings(endpoint=endpoint, bucket=name, access_key="mcbm", secret_key=PASSWORD))


def helm_test(site):
    """Does what `helm test` would on a node, and returns the pod's exit status."""
    hook = yaml.safe_load(site.release.helm("get", "hooks", site.release.name).stdout)
    pod = site.release.cluster.create(site.release.path("v1", "pods?dryRun=All"), hook)
    return site.node.start(pod).wait(60)


def test_the_charts_own_test_passes(site):
    assert helm_test(site) == 0, site.node.log("test")


def test_the_orchestrator_creates_and_cancels_a_job_with_its_own_account(site):
    run = (
        site.runs.post("/v1/runs", json={"name": "birds", "data": "s3://photos/birds"}).raise_for_status().json()["id"]
    )

    assert [job["metadata"]["name"] for job in site.release.list("batch/v1", "jobs")] == [f"mcbm-run-{run}"]
    assert not eventually(lambda: pod_of(site, run))["spec"]["automountServiceAccountToken"]

    assert site.runs.delete(f"/v1/runs/{run}").json()["state"] == "cancelled"

    eventually(lambda: not site.release.list("batch/v1", "jobs") and not pod_of(site, run))


def test_only_the_orchestrator_may_create_a_job_and_it_may_do_nothing_else(site):
    release = site.release
    job = yaml.safe_load(release.by_component("v1", "configmaps")["run"]["data"]["job.yaml"])
    job["metadata"]["name"] = "trial"
    accounts = {name: pod["spec"]["serviceAccountName"] for name, pod in release.by_component("v1", "pods").items()}
    clients = {name: release.cluster.client(release.token_of(account)) for name, account in accounts.items()}

    answers = {name: one.post(release.path("batch/v1", "jobs?dryRun=All"), json=job) for name, one in clients.items()}

    assert answers.pop("orchestrator").status_code == 201
    assert "inference" in answers
    assert {answer.status_code for answer in answers.values()} == {403}
    for path in (release.path("v1", "secrets/mcbm"), release.path("v1", "pods"), "/apis/batch/v1/jobs"):
        assert clients["orchestrator"].get(path).status_code == 403


def test_the_hpa_scales_annotators_up_and_down_on_the_demand_of_all_runs(site):
    blobs = bucket(site, "mcbm")

    def follows(replicas, **runs):
        for run, tasks in runs.items():
            demand.publish(blobs, run, {"annotator": tasks})
        return site.release.replicas("annotator") == replicas

    with relaying(site.node.url("orchestrator") + "/metrics", site.release):
        eventually(lambda: follows(5, first=3, second=2))
        assert site.runs.get("/v1/demand").json()["annotator"] == 5
        assert site.release.replicas("activation-extractor") == 1
        eventually(lambda: follows(2, first=0, second=2))
        eventually(lambda: follows(1, second=0))


@pytest.fixture(scope="module")
def images(site, small_data, tmp_path_factory):
    """The folder in which the notes' `mcbm fit` has been run, by a Job, on fewer images and phrases."""
    folder = tmp_path_factory.mktemp("user")
    shutil.copytree(small_data, folder / "images")
    (folder / "phrases.txt").write_text("red\ngreen\nblue\nyellow\nstar\ncircle\nsquare\ntriangle\nheart\nstripes\n")
    command = re.search(r"mcbm fit .*", site.notes)[0].replace("http://127.0.0.1:8080", site.node.url("orchestrator"))
    arguments, environment = [*command.split(), "--vocabulary", "phrases.txt"], os.environ | {"MCBM_API_KEY": KEY}
    with running(arguments, folder / "fit.log", cwd=folder, env=environment) as fit:
        eventually(lambda: fit.poll() is not None or site.runs.get("/v1/runs").json(), seconds=120)
        assert fit.poll() is None, (folder / "fit.log").read_text()
        run = site.runs.get("/v1/runs").json()[0]["id"]
        assert site.node.start(eventually(lambda: pod_of(site, run))).wait(600) == 0, site.node.log("run")
        assert fit.wait(120) == 0, (folder / "fit.log").read_text()
    return folder


def curl(notes, site, folder, key=KEY):
    """Runs the command that ends the notes."""
    command = notes[notes.rindex("curl ") :].replace("http://127.0.0.1:8000", site.node.url("inference"))
    if key != KEY:
        command = command.replace("--retry-all-errors", "")
    environment = os.environ | {"MCBM_API_KEY": key}
    return subprocess.run(["bash", "-c", command], cwd=folder, env=environment, capture_output=True, text=True)


def check_explanation(result, folder):
    assert result.returncode == 0, result.stderr
    (prediction,) = json.loads(result.stdout)["predictions"]
    assert (folder / "images" / "train" / prediction["label"]).is_dir()
    parts = [one["contribution"] for one in prediction["contributions"]]
    assert parts
    assert prediction["bias"] + sum(parts) + prediction["remainder"] == pytest.approx(prediction["logit"], abs=1e-3)


def test_the_notes_lead_through_a_job_to_an_explained_prediction(site, images):
    check_explanation(curl(site.notes, site, images), images)
    assert "401" in curl(site.notes, site, images, key="wrong").stderr


def test_a_job_reads_its_images_from_a_bucket(site, images):
    photos = bucket(site, "photos")
    photos.create()
    for path in [*images.glob("images/*/*/*"), images / "phrases.txt"]:
        photos.put(path.relative_to(images).as_posix(), path.read_bytes())
    request = {"name": "again", "data": "s3://photos/images", "settings": {"vocabulary": "s3://photos/phrases.txt"}}

    run = site.runs.post("/v1/runs", json=request).raise_for_status().json()["id"]
    assert site.node.start(eventually(lambda: pod_of(site, run))).wait(600) == 0, site.node.log("run")

    status = site.runs.get(f"/v1/runs/{run}").json()
    assert (status["state"], status["error"]) == ("succeeded", None)
    first = json.loads((images / "runs" / "shapes" / "metrics.json").read_text())
    assert status["metrics"]["model"]["accuracy"] == first["model"]["accuracy"]


def test_torchserve_can_take_the_place_of_inference(site, images):
    notes = site.release.apply("upgrade", VALUES | {"inference.runtime": "torchserve"})
    pod = eventually(lambda: [pod for pod in site.release.list("v1", "pods") if "/torchserve:" in str(pod["spec"])])[0]
    site.node.stop("inference")

    process = site.node.start(pod)
    site.node.wait_until_ready(pod, process)

    check_explanation(curl(notes, site, images), images)
    assert "401" in curl(notes, site, images, key="wrong").stderr
    assert helm_test(site) == 0, site.node.log("test")
    assert "Backend worker error" not in site.node.log("inference")
    site.node.stop("inference")
