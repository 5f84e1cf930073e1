from google.protobuf import struct_pb2 as _struct_pb2
from mcbm.rpc.v1 import task_pb2 as _task_pb2
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrainSaeRequest(_message.Message):
    __slots__ = ("features", "settings", "seed", "precision")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    settings: _struct_pb2.Struct
    seed: int
    precision: str
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., seed: _Optional[int] = ..., precision: _Optional[str] = ...) -> None: ...
