"""What the tests of serving share: a real server in a thread, and copies of a run with a changed model."""

import asyncio
import contextlib
import io
import threading
from typing import NamedTuple

import grpc
import httpx
from google.protobuf.json_format import MessageToDict

from mcbm.rpc.v1 import inference_pb2_grpc
from mcbm.run_folder import RunFolder
from mcbm.services.inference.serving.limits import ServeOptions
from mcbm.services.inference.serving.server import running
from mcbm.serving.access import Access


class Live(NamedTuple):
    http: httpx.Client
    rpc: inference_pb2_grpc.InferenceServiceStub
    target: str

    def explain(self, image, model="shapes", name="photo.jpg", **query):
        return self.http.post(f"/v1/models/{model}/explain", files={"image": (name, image)}, params=query)


@contextlib.contextmanager
def live(source, key=None, **options):
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever)
    thread.start()
    server = running(source, ServeOptions(port=0, grpc_port=0, **options), Access(key=key), workers=1)
    try:
        ports = asyncio.run_coroutine_threadsafe(server.__aenter__(), loop).result()
        try:
            with (
                httpx.Client(base_url=f"http://127.0.0.1:{ports.http}", timeout=60, trust_env=False) as client,
                grpc.insecure_channel(f"127.0.0.1:{ports.grpc}", [("grpc.enable_http_proxy", 0)]) as channel,
            ):
                yield Live(client, inference_pb2_grpc.InferenceServiceStub(channel), f"127.0.0.1:{ports.grpc}")
        finally:
            asyncio.run_coroutine_threadsafe(server.__aexit__(None, None, None), loop).result()
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def publish_changed(run, target, **changes):
    """Publish `run`'s model in `target`, with these fields changed."""
    source, folder = RunFolder(run), RunFolder(target)
    folder.claim()
    folder.publish(source.model(source.current()).model_copy(update=changes), source.gallery(source.current()), {})
    return target


def encoded(image, kind="JPEG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def assert_same(ours, theirs, path="answer"):
    """Equal JSON, to rounding. Novelty is computed in single precision."""
    if isinstance(ours, dict):
        assert ours.keys() == theirs.keys(), path
        for key in ours:
            assert_same(ours[key], theirs[key], f"{path}.{key}")
    elif isinstance(ours, list):
        assert len(ours) == len(theirs), path
        for index, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            assert_same(one, other, f"{path}[{index}]")
    elif isinstance(ours, float):
        assert abs(ours - theirs) <= (1e-4 if path.endswith("novelty") else 1e-9), (path, ours, theirs)
    else:
        assert ours == theirs, (path, ours, theirs)


def without_null_phrases(answer):
    """Protocol buffers leave an unnamed concept's phrase unset."""
    if isinstance(answer, list):
        return list(map(without_null_phrases, answer))
    if not isinstance(answer, dict):
        return answer
    return {key: without_null_phrases(value) for key, value in answer.items() if (key, value) != ("phrase", None)}


def without_empty(answer):
    """Protocol buffers cannot tell an empty list or map from one that was not asked for."""
    return {key: value for key, value in answer.items() if value not in ([], {})}


def as_json(message):
    return without_empty(
        MessageToDict(message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
    )
