from google.protobuf import struct_pb2 as _struct_pb2
from mcbm.rpc.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class TrainLayerRequest(_message.Message):
    __slots__ = ("features", "concepts", "labels", "settings", "audits")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    AUDITS_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    concepts: _task_pb2.ArtifactRef
    labels: _containers.RepeatedCompositeFieldContainer[_task_pb2.ArtifactRef]
    settings: _struct_pb2.Struct
    audits: _containers.RepeatedCompositeFieldContainer[_task_pb2.ArtifactRef]
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., labels: _Optional[_Iterable[_Union[_task_pb2.ArtifactRef, _Mapping]]] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., audits: _Optional[_Iterable[_Union[_task_pb2.ArtifactRef, _Mapping]]] = ...) -> None: ...

class TrainHeadRequest(_message.Message):
    __slots__ = ("features", "layer", "ncc", "precision", "settings", "seed")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    NCC_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    layer: _task_pb2.ArtifactRef
    ncc: float
    precision: str
    settings: _struct_pb2.Struct
    seed: int
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., layer: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., ncc: _Optional[float] = ..., precision: _Optional[str] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class MeasureBaselineRequest(_message.Message):
    __slots__ = ("features", "layer", "randomise", "ncc", "settings", "seed")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    RANDOMISE_FIELD_NUMBER: _ClassVar[int]
    NCC_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    layer: _task_pb2.ArtifactRef
    randomise: bool
    ncc: float
    settings: _struct_pb2.Struct
    seed: int
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., layer: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., randomise: _Optional[bool] = ..., ncc: _Optional[float] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class PlanRoundRequest(_message.Message):
    __slots__ = ("features", "labels", "previous", "settings", "layer")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    LAYER_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    labels: _containers.RepeatedCompositeFieldContainer[_task_pb2.ArtifactRef]
    previous: _task_pb2.ArtifactRef
    settings: _struct_pb2.Struct
    layer: _struct_pb2.Struct
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., labels: _Optional[_Iterable[_Union[_task_pb2.ArtifactRef, _Mapping]]] = ..., previous: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., layer: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ...) -> None: ...
