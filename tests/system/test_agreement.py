"""Python, the CLI, REST, gRPC and TorchServe give one answer.

MCBM_TEST_RUN and MCBM_TEST_PHOTOS name another run and another folder of images.
"""

import base64
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest
from google.protobuf.json_format import ParseDict

import mcbm
from benchmarks.harness.serve_processes import mcbm_serve, torchserve
from mcbm.images.decode import find_images
from mcbm.rpc.v1 import inference_pb2 as pb
from tests.inference.live import as_json, assert_same, without_empty, without_null_phrases

KEY = "sesame"
OPTIONS = {"top_k": 3, "tau": 0.9, "scores": True}


@pytest.fixture(scope="module")
def run(request):
    return Path(os.environ.get("MCBM_TEST_RUN") or request.getfixturevalue("sample_run")).resolve()


@pytest.fixture(scope="module")
def photos(request):
    folder = Path(os.environ.get("MCBM_TEST_PHOTOS") or request.getfixturevalue("sample_data") / "test")
    return random.Random(0).sample(find_images(folder.resolve()), 100)


@pytest.fixture(scope="module")
def agrees(run, photos):
    """Checks answers against Python's, which are made one at a time."""
    model = mcbm.load(run)
    expected = [json.loads(model.explain(path, **OPTIONS).to_json()) for path in photos]

    def check(answers, *, grpc=False):
        for ours, theirs in zip(answers, without_null_phrases(expected) if grpc else expected, strict=True):
            assert_same(without_empty(ours) | {"image": ""}, without_empty(theirs) | {"image": ""})

    return check


@pytest.fixture(scope="module")
def server(run):
    with mcbm_serve(run, env={"MCBM_API_KEY": KEY}) as server:
        yield server


@pytest.fixture(scope="module")
def client():
    with httpx.Client(headers={"Authorization": f"Bearer {KEY}"}, timeout=120, trust_env=False) as client:
        yield client


def cli(*arguments):
    command = [sys.executable, "-m", "mcbm.services.cli", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def grpcurl(server, method, request):
    """It learns the messages by reflection."""
    command = ["grpcurl", "-plaintext", "-H", f"authorization: Bearer {KEY}", "-d", "@", server.grpc, method]
    done = subprocess.run(command, input=json.dumps(request), check=True, capture_output=True, text=True, timeout=120)
    return json.loads(done.stdout)


def at_once(call, items):
    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(call, items))


def batches(photos):
    return [photos[start:end] for start, end in ((0, 1), (1, 8), (8, 72), (72, 100))]


def test_the_command_line(run, photos, agrees):
    agrees(map(json.loads, cli("explain", run, *photos, "--json", "--top-k=3", "--tau=0.9", "--scores").splitlines()))


def test_rest_alone_and_in_batches(run, photos, agrees, server, client):
    def post(call, paths):
        files = [("image", path.read_bytes()) for path in paths]
        return client.post(f"{server.url}/v1/models/{run.name}/{call}", files=files, params=OPTIONS).json()

    agrees(at_once(lambda path: post("explain", [path]), photos))
    agrees(item["explanation"] for batch in batches(photos) for item in post("explain-batch", batch)["results"])


def test_grpcurl_alone_and_in_batches(run, photos, agrees, server):
    def call(method, **request):
        return grpcurl(server, f"mcbm.rpc.v1.InferenceService/{method}", {"model": run.name, **OPTIONS, **request})

    def upload(path):
        return {"image": base64.b64encode(path.read_bytes()).decode()}

    alone = at_once(lambda path: call("Explain", **upload(path)), photos)
    replies = [call("ExplainBatch", images=list(map(upload, batch))) for batch in batches(photos)]

    for answers in (alone, [item["explanation"] for reply in replies for item in reply["results"]]):
        agrees((as_json(ParseDict(answer, pb.ExplainResponse())) for answer in answers), grpc=True)
    assert grpcurl(server, "grpc.health.v1.Health/Check", {}) == {"status": "SERVING"}


def test_torchserve(run, photos, agrees, client, tmp_path):
    archive = Path(cli("export", run, "--format", "torchserve", "--out", tmp_path).strip())

    with torchserve(archive, env={"MCBM_API_KEY": KEY}) as server:
        url = f"{server.url}/predictions/{archive.stem}"

        def post(data, **options):
            return client.post(url, files={"image": data}, data=OPTIONS | options)

        # Bad requests share batches with good ones.
        replies = at_once(post, [data for path in photos for data in (path.read_bytes(), b"text")])
        agrees(reply.json() for reply in replies[::2])
        assert {(reply.status_code, "not an image" in reply.text) for reply in replies[1::2]} == {(422, True)}

        photo = photos[0].read_bytes()
        assert len(post(photo, set="0=present\n1=absent").json()["interventions"]) == 2
        assert post(photo, tau=2).status_code == 422
        assert (
            client.post(url, content=photo).json()["predictions"][0]["label"]
            == replies[0].json()["predictions"][0]["label"]
        )
        assert client.post(url, content=str(photos[0]), headers={"Content-Type": "text/plain"}).status_code == 422
        assert client.post(url, content=photo, headers={"Authorization": "Bearer wrong"}).status_code == 401
