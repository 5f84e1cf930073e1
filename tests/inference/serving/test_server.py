"""Queueing, reloading and stopping."""

import asyncio
import shutil
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import httpx
import pytest

from benchmarks.harness.serve_processes import mcbm_serve
from benchmarks.serve_overload import terminated
from mcbm.errors import InputError, NotFoundError
from mcbm.rpc.v1 import inference_pb2 as pb
from mcbm.rpc.v1.inference_pb2_grpc import InferenceServiceStub
from mcbm.run_folder import RunFolder
from mcbm.services.inference.predictor import Predictor
from mcbm.services.inference.serving import handler, registry
from mcbm.services.inference.serving.batcher import Batcher, Upload
from mcbm.services.inference.serving.registry import Registry
from mcbm.services.inference.serving.sources import RunSource, StoreSource
from mcbm.store import FolderBlobs, Store
from tests.inference.live import live, publish_changed


def until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture
def gate(monkeypatch):
    """Workers wait at it while it is cleared, and note the size of each batch."""
    gate, answer = threading.Event(), Predictor.answer
    gate.set()
    gate.batches = []

    def held(self, inputs, questions):
        gate.batches.append(len(inputs))
        gate.wait(30)
        if any(item.name == "poison" for item in inputs):
            raise RuntimeError("a fault of ours")
        return answer(self, inputs, questions)

    monkeypatch.setattr(Predictor, "answer", held)
    yield gate
    gate.set()


def test_a_full_server_refuses_at_once_and_still_answers_what_it_took(sample_run, photo, gate):
    request = pb.ExplainRequest(model="shapes", image=photo)
    with live(RunSource([sample_run]), queue=2) as server, ThreadPoolExecutor() as pool:
        gate.clear()
        by_rest, by_rpc = pool.submit(server.explain, photo), server.rpc.Explain.future(request)
        until(lambda: "mcbm_queued_images 2.0" in server.http.get("/metrics").text)

        refusal = server.explain(photo)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            server.rpc.Explain(request)
        gate.set()

        assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "1")
        assert by_rest.result().json()["predictions"][0]["label"] == by_rpc.result().predictions[0].label
        assert server.explain(photo).status_code == 200


def test_the_queue_is_limited_in_bytes_and_gets_them_back(server, photo, monkeypatch):
    monkeypatch.setattr(handler, "MAX_QUEUED_BYTES", 2 * len(photo))

    assert server.explain(photo * 3).status_code == 429
    assert [server.explain(photo).status_code for _ in range(3)] == [200] * 3


def test_a_stalled_upload_is_cut_off(server, monkeypatch):
    monkeypatch.setattr(handler, "UPLOAD_SECONDS", 0.1)
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), timeout=10) as connection:
        connection.sendall(b"POST /v1/models/shapes/explain HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nab")

        assert connection.recv(100).startswith(b"HTTP/1.1 422")


def test_waiting_images_are_batched_and_neither_a_fault_nor_a_caller_who_left_affects_others(predictor, photo, gate):
    async def scenario():
        def send(name):
            return asyncio.create_task(batcher.explain(predictor, [Upload(name, photo)], predictor.question()))

        gate.clear()
        first = send("first")
        await asyncio.to_thread(until, lambda: gate.batches)
        rest = [send(name) for name in ("a", "poison", "gone", "b")]
        await asyncio.sleep(0)
        rest.pop(2).cancel()
        gate.set()
        return await asyncio.gather(first, *rest, return_exceptions=True)

    batcher = Batcher(workers=1, largest_batch=8)
    first, a, poison, b = asyncio.run(scenario())
    batcher.close()

    assert gate.batches[:2] == [1, 3]
    assert [results[0].image for results in (first, a, b)] == ["first", "a", "b"]
    assert isinstance(poison, RuntimeError)


def test_a_new_model_is_served_without_dropping_a_request(sample_run, predictor, photo, tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_POLL_SECONDS", 0.05)
    run, replies = publish_changed(sample_run, tmp_path / "copy"), []
    with live(RunSource([sample_run, run])) as server, ThreadPoolExecutor() as pool:
        publishing = pool.submit(publish_changed, sample_run, run, classes=[name.upper() for name in predictor.classes])

        until(lambda: replies.append(server.explain(photo, "copy")) or "ALFA" in replies[-1].text)

        publishing.result()
        assert {reply.status_code for reply in replies} == {200}
        assert replies[0].json()["model_version"] != replies[-1].json()["model_version"]
        assert "ALFA" not in server.explain(photo, "shapes").text


def test_a_damaged_model_leaves_the_last_one_serving(sample_run, tmp_path):
    run = publish_changed(sample_run, tmp_path / "copy")
    models = Registry(RunSource([run]))
    models.refresh()
    before = models.get("copy")

    publish_changed(sample_run, run, backbone_blob=b"damaged")
    models.refresh()

    assert models.get("copy") is before
    with pytest.raises(InputError, match="cannot be read"):
        Registry(RunSource([run])).refresh()


def test_a_store_starts_empty_and_its_links_come_and_go(sample_run, predictor, tmp_path):
    store, folder = Store(FolderBlobs(tmp_path)), RunFolder(sample_run)
    models = Registry(StoreSource(store), examples=True)
    models.refresh()
    assert (models.listed, models.describe_all()) == (True, [])

    store.link("models/birds", ref := store.save(predictor.model))
    store.link(f"galleries/{ref.digest}", gallery := store.save(folder.gallery(folder.current())))
    store.link("models/wrong", gallery)
    models.refresh()
    assert [info.name for info in models.describe_all()] == ["birds"]
    assert asyncio.run(models.examples("birds", "0"))[2] == predictor.example_files(0)

    shutil.rmtree(tmp_path / "models")
    models.refresh()
    with pytest.raises(NotFoundError, match="none yet"):
        models.get("birds")


def test_two_runs_of_one_name_are_refused(tmp_path):
    with pytest.raises(InputError, match="both be served as birds"):
        RunSource([tmp_path / "a" / "birds", tmp_path / "b" / "birds"])


def test_stopping_finishes_what_both_transports_accepted(sample_run, photo, gate):
    with ThreadPoolExecutor() as pool, live(RunSource([sample_run]), drain_delay=1) as server:
        gate.clear()
        url, target = server.http.base_url, server.target
        channel = grpc.insecure_channel(target, [("grpc.enable_http_proxy", 0)])
        by_rpc = InferenceServiceStub(channel).Explain.future(pb.ExplainRequest(model="shapes", image=photo))
        by_rest = pool.submit(
            httpx.post, url.join("/v1/models/shapes/explain"), content=photo, timeout=60, trust_env=False
        )
        until(lambda: "mcbm_queued_images 2.0" in server.http.get("/metrics").text)
        unready = pool.submit(until, lambda: httpx.get(url.join("/readyz"), trust_env=False).status_code == 503)
        threading.Timer(2, gate.set).start()

    unready.result()
    assert by_rest.result().json()["predictions"][0]["label"] == by_rpc.result().predictions[0].label
    channel.close()


def test_sigterm_under_overload_loses_no_request(sample_run, photo):
    with mcbm_serve(sample_run, env={"MCBM_QUEUE": "8"}) as server:
        url = f"{server.url}/v1/models/shapes/explain"

        tally = asyncio.run(terminated(server, url, [photo], clients=80, after=1))

        assert server.process.wait(30) == 0
        assert (tally.lost, tally.unconnected) == (0, 80)
        assert tally.refused
        logged = [record for record in server.records() if record["event"] == "request"]
        assert len(logged) == len(tally.answered) > 8
        assert len(server.records()) == len(server.log.read_text().splitlines())
