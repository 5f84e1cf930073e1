"""Every task has a call that carries it whole. After changing a task, edit its service's proto and `make protos`."""

import types
from importlib import import_module
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

from mcbm.errors import InputError
from mcbm.llm.tasks import Terms
from mcbm.rpc.task_messages import from_request, request_type, service_descriptor, to_request
from mcbm.settings.service import STAGE_SERVICES
from mcbm.store import Ref
from mcbm.store.artifact import Digest
from mcbm.tasks import ImageTextModel, TrainSae

KINDS = [kind for service in STAGE_SERVICES for kind in import_module(f"mcbm.services.{service}.stage").STAGES]
each_kind = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
DIGESTS = st.binary(min_size=32, max_size=32).map(bytes.hex)


def values_of(annotation):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if annotation == Digest:
        return DIGESTS
    if Ref in (annotation, origin):
        return st.builds(Ref, st.just("Features"), DIGESTS)
    if origin in (Union, types.UnionType):
        return st.one_of([values_of(option) for option in arguments])
    if origin is list:
        return st.lists(values_of(arguments[0]), max_size=3)
    if origin is dict:
        return st.dictionaries(values_of(arguments[0]), values_of(arguments[1]), max_size=3)
    if origin is Annotated:
        return values_of(arguments[0])
    if origin is Literal:
        return st.sampled_from(arguments)
    if annotation is Terms:
        fixed = {"reservation": f"{'a' * 32}/{'b' * 32}", "prices": None, "concurrency": 3, "timeout": 1.5}
        return st.builds(lambda cost: Terms(**fixed, share=0, allowance=cost, image_tokens=None), values_of(float))
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        required = {name: field for name, field in annotation.model_fields.items() if field.is_required()}
        return st.builds(annotation, **{name: values_of(field.annotation) for name, field in required.items()})
    plain = {int: st.integers(0, 2**31 - 1), float: st.floats(0, 1e9), type(None): st.none()}
    return plain[annotation] if annotation in plain else st.from_type(annotation)


def proto_type(annotation):
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, types.UnionType):
        [first, *others] = [proto_type(option) for option in arguments if option is not type(None)]
        if others or first.startswith("repeated"):
            return "google.protobuf.Value"
        return f"optional {first}" if first.islower() else first
    if origin is list:
        return f"repeated {proto_type(arguments[0])}"
    if origin in (Annotated, Literal):
        return proto_type(arguments[0] if origin is Annotated else type(arguments[0]))
    names = {Ref: "ArtifactRef", ImageTextModel: "ImageTextModel", int: "int32", float: "double", str: "string"}
    return (names | {bool: "bool"}).get(origin or annotation, "google.protobuf.Struct")


@each_kind
def test_a_task_has_a_call_with_its_name_and_fields(kind):
    name, fields = kind.__name__, kind.model_fields
    lines = [f"  {proto_type(field.annotation)} {key} = {n};" for n, (key, field) in enumerate(fields.items(), 1)]
    advice = (
        f"protos/mcbm/rpc/v1/{kind.service}.proto needs the following (keep the numbers of fields that exist). "
        f"Then run `make protos`.\n\n  rpc {name}({name}Request) returns (stream TaskUpdate);\n\n"
        f"message {name}Request {{\n" + "\n".join(lines) + "\n}"
    )
    method = service_descriptor(kind.service).methods_by_name.get(name)
    if method is None or set(method.input_type.fields_by_name) != set(fields):
        pytest.fail(advice, pytrace=False)


@pytest.mark.parametrize("service", STAGE_SERVICES)
def test_every_call_has_a_stage(service):
    served = import_module(f"mcbm.services.{service}.rpc").SERVICE

    assert set(service_descriptor(served.name).methods_by_name) <= {kind.__name__ for kind in served.stages}
    assert {kind.service for kind in served.stages} == {service}


@each_kind
@settings(max_examples=10)
@given(data=st.data())
def test_a_task_arrives_with_the_same_fields_and_key(kind, data):
    fields = {name: values_of(field.rebuild_annotation()) for name, field in kind.model_fields.items()}
    task = kind(**data.draw(st.fixed_dictionaries(fields)))

    arrived = from_request(kind, request_type(kind).FromString(to_request(task).SerializeToString()))

    assert (arrived, arrived.key) == (task, task.key)


def test_a_reference_cannot_be_a_path():
    request = request_type(TrainSae)(features={"kind": "Features", "digest": "../../secret"}, settings={})

    with pytest.raises(InputError, match=r"features\.digest"):
        from_request(TrainSae, request)
