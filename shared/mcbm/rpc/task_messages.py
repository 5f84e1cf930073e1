"""Tasks to gRPC messages, and back. A task's call has its name, and the request has its fields."""

from importlib import import_module
from typing import Any, TypeVar

from google.protobuf import json_format, message_factory
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message import Message
from pydantic import ValidationError

from mcbm.errors import InputError
from mcbm.tasks import Task

T = TypeVar("T", bound=Task[Any])

RUN_METADATA = "mcbm-run"
MAX_MESSAGE_BYTES = 16 * 2**20  # room for a reference to each of 200,000 shards


def service_descriptor(service: str) -> ServiceDescriptor:
    [descriptor] = import_module(f"mcbm.rpc.v1.{service}_pb2").DESCRIPTOR.services_by_name.values()
    return descriptor  # type: ignore[no-any-return]


def method_of(kind: type[Task[Any]]) -> MethodDescriptor:
    return service_descriptor(kind.service).methods_by_name[kind.__name__]


def path_of(kind: type[Task[Any]]) -> str:
    return f"/{service_descriptor(kind.service).full_name}/{kind.__name__}"


def request_type(kind: type[Task[Any]]) -> type[Message]:
    return message_factory.GetMessageClass(method_of(kind).input_type)


def to_request(task: Task[Any]) -> Message:
    return json_format.ParseDict(task.model_dump(mode="json"), request_type(type(task))())


def from_request(kind: type[T], request: Message) -> T:
    """A field that is not set is None."""
    try:
        values = json_format.MessageToDict(
            request, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
        )
        return kind.model_validate(dict.fromkeys(kind.model_fields) | values)
    except ValidationError as error:
        causes = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}." for fault in error.errors()[:5])
        raise InputError(f"This is not a valid {kind.__name__} task. {' '.join(causes)}") from None
    except (ValueError, json_format.Error) as error:  # such as NaN in a Struct
        raise InputError(f"This is not a valid {kind.__name__} task. {error}") from None
