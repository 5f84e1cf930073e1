"""Runs through separate processes and a real MinIO, with the local namer and annotator."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import mcbm
from mcbm.run_folder import RunFolder
from mcbm.services.cli.local_stack import DATA_BUCKET, Stack
from mcbm.settings.service import STAGE_SERVICES
from mcbm.store.s3 import S3Blobs
from tests.system.stack_driver import (
    HTTP,
    call,
    copy_to_bucket,
    ended,
    events,
    kill,
    run_processes,
    s3_settings,
    start,
    store_of,
    until,
)

MCBM = [sys.executable, "-m", "mcbm.services.cli"]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    with Stack(tmp_path_factory.mktemp("stack")) as stack:
        yield stack


@pytest.fixture(scope="module")
def shapes(stack, small_data):
    """The status of a finished run that was started with curl."""
    request = json.dumps({"name": "shapes", "data": copy_to_bucket(stack, small_data, "shapes")})
    curl = ["curl", "-sS", "--fail-with-body", "--noproxy", "*", "-H", f"Authorization: Bearer {stack.key}", "-d"]
    stack.stop("activation_extractor-1")  # so that its demand lasts until it has been seen
    started = subprocess.check_output([*curl, request, stack.members["orchestrator"].url + "/v1/runs"], timeout=60)
    until(lambda: call(stack, "GET", "/v1/demand").json()["activation_extractor"] == 1)
    assert 'mcbm_demand{service="activation_extractor"}' in call(stack, "GET", "/metrics").text
    stack.revive()
    status = ended(stack, json.loads(started)["id"])
    assert status["state"] == "succeeded", status["error"]
    return status


@pytest.fixture(scope="module")
def embedded(small_data, shared_store, tmp_path_factory):
    run = tmp_path_factory.mktemp("embedded") / "shapes"
    mcbm.fit(small_data, out=run, store=shared_store)
    return run


def fit_command(stack, data, out, *options):
    command = [*MCBM, "fit", data, "--out", out, "--server", stack.members["orchestrator"].url, *options]
    return subprocess.Popen(command, env=os.environ | {"MCBM_API_KEY": stack.key}, stderr=subprocess.PIPE, text=True)


def grpcurl(stack, member, *arguments, key=None):
    options = ["-plaintext", *(["-H", f"authorization: Bearer {key}"] if key else [])]
    command = ["grpcurl", *options, f"127.0.0.1:{stack.members[member].grpc_port}", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    return done.stdout + done.stderr


def test_a_run_passes_through_every_service_and_the_served_model_explains_a_photo(stack, shapes, embedded, small_data):
    photo = min(small_data.glob("test/*/*.jpg"))
    until(lambda: call(stack, "GET", "/v1/models/shapes", "inference").is_success, 60)

    answer = call(stack, "POST", "/v1/models/shapes/explain", "inference", files={"image": photo.read_bytes()})

    [served], [local] = answer.json()["predictions"], mcbm.load(embedded).explain(photo).predictions
    assert (served["label"], served["logit"]) == (local.label, pytest.approx(local.logit, abs=1e-3))
    assert [part["name"] for part in served["contributions"]] == [part.name for part in local.contributions]
    for service in STAGE_SERVICES:
        logged = events(stack, f"{service}-1")
        assert any((event["event"], event.get("run")) == ("task finished", shapes["id"]) for event in logged)
        assert "mcbm_tasks_total{" in HTTP.get(stack.members[f"{service}-1"].url + "/metrics").text
    until(lambda: not any(call(stack, "GET", "/v1/demand").json().values()), 10)


def test_the_model_and_its_metrics_are_the_embedded_runs(stack, shapes, embedded):
    metrics = json.loads((embedded / "metrics.json").read_text())

    assert shapes["metrics"] == metrics
    assert store_of(stack).find("models/shapes") == RunFolder(embedded).current()


def test_fit_sends_only_what_is_missing_outlives_the_orchestrator_and_brings_the_folder_back(
    stack, shapes, embedded, small_data, tmp_path
):
    def uploads():
        return [event["path"] for event in events(stack, "orchestrator") if event.get("method") == "PUT"]

    before = uploads()
    client = fit_command(stack, small_data, tmp_path / "again")
    try:
        assert any(line.startswith("Following") for line in client.stderr)
        [orphan] = run_processes(stack)
        kill(stack, "orchestrator")
        assert stack.revive() == ["orchestrator"]
        said = client.communicate(timeout=300)[1]
    finally:
        client.kill()

    assert client.returncode == 0 and "Trying again" in said, said
    assert not orphan.is_running() or orphan.status() == psutil.STATUS_ZOMBIE
    assert uploads() == before
    assert RunFolder(tmp_path / "again").current() == RunFolder(embedded).current()
    assert (tmp_path / "again" / "report.html").is_file()


def test_fit_takes_images_in_s3_with_local_files_and_ctrl_c_cancels(stack, shapes, tmp_path):
    (tmp_path / "words.txt").write_text("red circle\nblue square\nstripes\ndots\n")
    stack.stop("concept_namer-1")  # so that the run cannot finish first
    client = fit_command(stack, f"s3://{DATA_BUCKET}/shapes", tmp_path / "run", "--vocabulary", tmp_path / "words.txt")
    try:
        run = re.search(r"/v1/runs/(\w+)", client.stderr.readline())[1]
        until(lambda: call(stack, "GET", "/v1/demand").json()["concept_namer"])

        client.send_signal(signal.SIGINT)
        client.communicate(timeout=60)
    finally:
        client.kill()
        stack.revive()

    store = store_of(stack)
    assert ended(stack, run)["state"] == "cancelled" and run_processes(stack) == []
    assert store.load(store.find(f"runs/{run}/dataset")).vocabulary == ["red circle", "blue square", "stripes", "dots"]
    assert store.find("models/run") is None
    assert stack.members["concept_namer-1"].log.read_text().count('"event": "stopped"') == 1


def test_a_table_in_a_bucket_cannot_name_the_servers_files(stack, small_data):
    rows = "".join(f"{path},{path.parent.name}\n" for path in small_data.glob("*/*/*.jpg"))
    S3Blobs(s3_settings(stack, DATA_BUCKET)).put("table/labels.csv", f"path,label\n{rows}".encode())

    status = ended(stack, start(stack, name="table", data=f"s3://{DATA_BUCKET}/table/labels.csv"))

    assert status["state"] == "failed"
    assert status["error"].startswith("Reading the data failed. s3://data/table/labels.csv, line 2:")


@pytest.mark.parametrize("service", STAGE_SERVICES)
def test_a_service_shows_its_calls_only_to_those_with_the_key(stack, service):
    stack.wait(member := f"{service}-1")

    assert f"mcbm.rpc.v1.{service.title().replace('_', '')}Service" in grpcurl(stack, member, "list", key=stack.key)
    assert "SERVING" in grpcurl(stack, member, "grpc.health.v1.Health/Check", key=stack.key)
    assert "Unauthenticated" in grpcurl(stack, member, "list")


def test_the_stack_command_restarts_what_dies_and_leaves_nothing_running(tmp_path):
    ports = [word for name in ("--port", "--inference-port", "--grpc-port") for word in (name, "0")]
    environment = {name: value for name, value in os.environ.items() if name != "MCBM_API_KEY"}
    command = [*MCBM, "stack", "--home", tmp_path, *ports]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    try:
        url = next(line for line in process.stdout if line.startswith("mcbm fit")).split()[-1]
        key = Path(tmp_path, "api-key")
        assert HTTP.get(f"{url}/v1/runs").status_code == 401 and key.stat().st_mode & 0o077 == 0
        assert HTTP.get(f"{url}/v1/runs", headers={"Authorization": f"Bearer {key.read_text()}"}).json() == []
        [minio] = [child for child in psutil.Process(process.pid).children() if child.name() == "minio"]
        minio.kill()
        assert process.stdout.readline().startswith("minio ended, and was started again")
        children = psutil.Process(process.pid).children(recursive=True)
    finally:
        process.send_signal(signal.SIGINT)
        process.wait(120)

    assert process.returncode == 0 and len(children) >= 8
    assert psutil.wait_procs(children, timeout=5)[1] == []
