"""REST and gRPC, over real sockets."""

import base64
import io
import struct
import zlib

import grpc
import pytest
import schemathesis
from grpc import StatusCode
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance

from mcbm.images.decode import MAX_BYTES
from mcbm.rpc.v1 import inference_pb2 as pb
from mcbm.services.inference.explanation import Batch
from mcbm.services.inference.serving import openapi
from mcbm.services.inference.serving.sources import RunSource
from tests.inference.live import as_json, assert_same, encoded, live, without_null_phrases


def pixel_bomb(_):
    png = bytearray(encoded(Image.new("1", (8, 8)), "PNG"))
    png[16:24] = struct.pack(">II", 50_000, 50_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    return bytes(png)


def test_both_transports_give_pythons_answer_with_every_option(server, predictor, photo):
    options = {"top_k": 2, "tau": 0.9, "scores": True, "heat_maps": True, "why": "echo", "versus": "golf"}
    expected = predictor.explain(photo, set={0: True, predictor.concepts[1]: False}, **options).model_dump() | {
        "image": "photo.jpg"
    }

    rest = server.explain(photo, set=["0=present", f"{predictor.concepts[1]}=absent"], **options)
    request = pb.ExplainRequest(
        model="shapes", image=photo, name="photo.jpg", set={"0": True, predictor.concepts[1]: False}, **options
    )

    assert_same(rest.json(), expected)
    assert_same(as_json(server.rpc.Explain(request)), without_null_phrases(expected))


def test_the_body_may_be_the_file_itself(server, photo):
    assert (
        server.http.post("/v1/models/shapes/explain", content=photo).json()
        == server.explain(photo, name="image").json()
    )


def test_in_a_batch_a_bad_image_fails_alone(server, paths):
    images = [("a", paths[0].read_bytes()), ("b", b"text"), ("c", paths[1].read_bytes())]

    rest = server.http.post("/v1/models/shapes/explain-batch", files=[("image", image) for image in images]).json()
    rpc = server.rpc.ExplainBatch(
        pb.ExplainBatchRequest(model="shapes", images=[{"name": n, "image": d} for n, d in images])
    )

    assert [item["image"] for item in rest["results"]] == [item.image for item in rpc.results] == ["a", "b", "c"]
    assert rest["results"][1]["error"] == rpc.results[1].error
    assert "not an image" in rpc.results[1].error
    assert_same(rest["results"][2]["explanation"], server.explain(images[2][1], name="c").json())
    assert_same(without_null_phrases(rest["results"][2]["explanation"]), as_json(rpc.results[2].explanation))


@pytest.mark.parametrize(
    ("make", "asked", "status", "code", "cause"),
    [
        (lambda _: b"", {}, 422, StatusCode.INVALID_ARGUMENT, "empty"),
        (lambda _: b"Dear diary", {}, 422, StatusCode.INVALID_ARGUMENT, "not an image"),
        (lambda photo: photo[: len(photo) // 2], {}, 422, StatusCode.INVALID_ARGUMENT, "truncated"),
        (pixel_bomb, {}, 413, StatusCode.OUT_OF_RANGE, "too many pixels"),
        (lambda photo: photo.ljust(MAX_BYTES + 1), {}, 413, StatusCode.OUT_OF_RANGE, "64 MB"),
        (bytes, {"model": "cats"}, 404, StatusCode.NOT_FOUND, "no model 'cats'"),
        (bytes, {"set": {"tail": True}}, 404, StatusCode.NOT_FOUND, "no concept 'tail'"),
        (bytes, {"versus": "cat"}, 404, StatusCode.NOT_FOUND, "no class 'cat'"),
        (bytes, {"tau": 1.5}, 422, StatusCode.INVALID_ARGUMENT, "tau is 1.5"),
        (bytes, {"tau": 0}, 422, StatusCode.INVALID_ARGUMENT, "tau is 0"),
        (bytes, {"top_k": 0}, 422, StatusCode.INVALID_ARGUMENT, "top_k is 0"),
    ],
)
def test_a_bad_request_is_refused_alike_on_both_transports(server, photo, make, asked, status, code, cause):
    image = make(photo)

    rest = server.explain(image, **asked | {"set": [f"{name}=present" for name in asked.get("set", ())]})
    with pytest.raises(grpc.RpcError) as failure:
        server.rpc.Explain(pb.ExplainRequest(**{"model": "shapes", "image": image, "name": "photo.jpg"} | asked))

    assert (rest.status_code, failure.value.code()) == (status, code)
    assert rest.json()["detail"] == failure.value.details()
    assert cause in failure.value.details()


@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        ({}, "body is empty"),
        ({"files": {"photo": b"x"}}, "field 'photo'"),
        ({"files": {"image": (None, "photo.jpg")}}, "fetches no URL"),
        ({"files": [("image", b"x")] * 2}, "2 images"),
        ({"content": b"x", "headers": {"Content-Type": "multipart/form-data"}}, "boundary"),
        ({"content": b"x", "params": {"top-k": 2}}, "no option 'top-k'"),
        ({"content": b"x", "params": {"tau": "0,9"}}, "tau: Input should be a valid number"),
    ],
)
def test_a_malformed_http_request_is_told_what_is_wrong(server, request_, cause):
    reply = server.http.post("/v1/models/shapes/explain", **request_)

    assert reply.status_code == 422
    assert cause in reply.json()["detail"]


def test_an_upload_far_past_the_limit_is_refused_while_it_arrives(server):
    chunked = server.http.post("/v1/models/shapes/explain", content=(bytes(2**20) for _ in range(70)))
    with pytest.raises(grpc.RpcError) as failure:
        server.rpc.Explain(pb.ExplainRequest(model="shapes", image=bytes(70 * 2**20)))

    assert chunked.status_code == 413
    assert "64 MB" in chunked.json()["detail"]
    assert "larger than max" in failure.value.details()


def test_too_many_images_are_refused_on_both_transports(server):
    rest = server.http.post("/v1/models/shapes/explain-batch", files=[("image", b"x")] * 65)
    with pytest.raises(grpc.RpcError, match="the limit is 64"):
        server.rpc.ExplainBatch(pb.ExplainBatchRequest(model="shapes", images=[{"image": b"x"}] * 500))

    assert (rest.status_code, "the limit is 64" in rest.text) == (413, True)


def test_a_photo_of_50_megapixels_and_25_megabytes_is_within_the_limits(server, photo):
    large = encoded(Image.open(io.BytesIO(photo)).resize((7072, 7072), Image.Resampling.NEAREST)).ljust(
        25 * 2**20, b"\0"
    )
    label = server.explain(photo).json()["predictions"][0]["label"]

    assert server.explain(large).json()["predictions"][0]["label"] == label
    assert server.rpc.Explain(pb.ExplainRequest(model="shapes", image=large)).predictions[0].label == label


def test_both_transports_describe_what_is_served(server, predictor):
    (model,) = server.http.get("/v1/models").json()["models"]
    concepts = server.http.get("/v1/models/shapes/concepts").json()["concepts"]

    assert (model["classes"], [item["name"] for item in concepts]) == (predictor.classes, predictor.concepts)
    assert model == server.http.get("/v1/models/shapes").json()
    assert model == as_json(server.rpc.GetModel(pb.GetModelRequest(model="shapes")).model)
    assert model == as_json(server.rpc.ListModels(pb.ListModelsRequest()).models[0])
    listed = server.rpc.ListConcepts(pb.ListConceptsRequest(model="shapes")).concepts
    assert list(listed) == [pb.ConceptInfo(**item) for item in concepts]


def test_training_images_are_shown_only_when_the_server_is_told_to(server, sample_run, predictor):
    path, request = "/v1/models/shapes/concepts/0/examples", pb.ListExamplesRequest(model="shapes", concept="0")

    assert server.http.get(path).status_code == 403
    with pytest.raises(grpc.RpcError, match="--examples"):
        server.rpc.ListExamples(request)
    with live(RunSource([sample_run]), examples=True) as showing:
        assert [base64.b64decode(text) for text in showing.http.get(path).json()["jpegs"]] == predictor.example_files(0)
        assert showing.rpc.ListExamples(request).jpegs == predictor.example_files(0)


def test_a_key_guards_both_transports_but_not_the_page_or_the_probes(sample_run, photo):
    request = pb.ExplainRequest(model="shapes", image=photo)
    with live(RunSource([sample_run]), key="sesame") as guarded:
        assert guarded.explain(photo).status_code == 401
        for path in ("/v1/models", "/metrics", "/page/%2e%2e/rest.py"):
            assert guarded.http.get(path).status_code in (401, 404)
        assert {guarded.http.get(path).status_code for path in ("/", "/page/app.js", "/readyz", "/docs")} == {200}
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            guarded.rpc.Explain(request)

        guarded.http.headers["Authorization"] = "Bearer sesame"
        assert guarded.explain(photo).status_code == 200
        assert guarded.rpc.Explain(request, metadata=[("authorization", "Bearer sesame")]).predictions


def test_metrics_count_explanations(server, photo):
    def count():
        lines = server.http.get("/metrics").text.splitlines()
        return next(
            float(line.split()[1]) for line in lines if line.startswith('mcbm_explanations_total{model="shapes"')
        )

    server.explain(photo)
    before = count()
    server.explain(photo)

    assert count() == before + 1


def test_the_documented_example_has_the_documented_shape():
    assert Batch.model_validate(openapi.BATCH).model_dump(exclude_none=True) == openapi.BATCH


@pytest.fixture(scope="module")
def api(server):
    return schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
@given(data=st.data())
@settings(max_examples=80, suppress_health_check=list(HealthCheck))
def test_no_generated_request_breaks_the_server(api, server, photo, mode, data):
    def call():
        response = case.call(base_url=str(server.http.base_url))
        case.validate_response(response, checks=[not_a_server_error, response_schema_conformance])

    operations = [api[path][method] for path in api for method in api[path] if "{model}" in path]
    case = data.draw(st.one_of(operation.as_strategy(generation_mode=mode) for operation in operations))
    call()
    if "model" in (case.path_parameters or {}):  # Again with a real model and image, to get past the first checks.
        case.path_parameters["model"] = "shapes"
        if case.media_type == "application/octet-stream":
            case.body = photo
        call()
