from mcbm.rpc.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ExtractRequest(_message.Message):
    __slots__ = ("photos", "backbone", "precision")
    PHOTOS_FIELD_NUMBER: _ClassVar[int]
    BACKBONE_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    photos: _containers.RepeatedScalarFieldContainer[str]
    backbone: _task_pb2.ArtifactRef
    precision: str
    def __init__(self, photos: _Optional[_Iterable[str]] = ..., backbone: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., precision: _Optional[str] = ...) -> None: ...

class AssembleRequest(_message.Message):
    __slots__ = ("dataset", "shards")
    DATASET_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    dataset: _task_pb2.ArtifactRef
    shards: _containers.RepeatedCompositeFieldContainer[_task_pb2.ArtifactRef]
    def __init__(self, dataset: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., shards: _Optional[_Iterable[_Union[_task_pb2.ArtifactRef, _Mapping]]] = ...) -> None: ...

class EmbedRequest(_message.Message):
    __slots__ = ("thumbnails", "model")
    THUMBNAILS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    thumbnails: _task_pb2.ArtifactRef
    model: _task_pb2.ImageTextModel
    def __init__(self, thumbnails: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., model: _Optional[_Union[_task_pb2.ImageTextModel, _Mapping]] = ...) -> None: ...

class InspectRequest(_message.Message):
    __slots__ = ("thumbnails", "offsets", "finder", "model", "part_model")
    THUMBNAILS_FIELD_NUMBER: _ClassVar[int]
    OFFSETS_FIELD_NUMBER: _ClassVar[int]
    FINDER_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PART_MODEL_FIELD_NUMBER: _ClassVar[int]
    thumbnails: _task_pb2.ArtifactRef
    offsets: _containers.RepeatedScalarFieldContainer[int]
    finder: _task_pb2.ArtifactRef
    model: _task_pb2.ImageTextModel
    part_model: _task_pb2.PartModel
    def __init__(self, thumbnails: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., offsets: _Optional[_Iterable[int]] = ..., finder: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., model: _Optional[_Union[_task_pb2.ImageTextModel, _Mapping]] = ..., part_model: _Optional[_Union[_task_pb2.PartModel, _Mapping]] = ...) -> None: ...

class TrainLocatorRequest(_message.Message):
    __slots__ = ("thumbnails", "rows", "classes", "backbone", "inspections", "precision")
    THUMBNAILS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    BACKBONE_FIELD_NUMBER: _ClassVar[int]
    INSPECTIONS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    thumbnails: _task_pb2.ArtifactRef
    rows: _containers.RepeatedScalarFieldContainer[int]
    classes: int
    backbone: _task_pb2.ArtifactRef
    inspections: _task_pb2.ArtifactRef
    precision: str
    def __init__(self, thumbnails: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., rows: _Optional[_Iterable[int]] = ..., classes: _Optional[int] = ..., backbone: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., inspections: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., precision: _Optional[str] = ...) -> None: ...

class PoolRequest(_message.Message):
    __slots__ = ("photos", "backbone", "locator", "precision")
    PHOTOS_FIELD_NUMBER: _ClassVar[int]
    BACKBONE_FIELD_NUMBER: _ClassVar[int]
    LOCATOR_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    photos: _containers.RepeatedScalarFieldContainer[str]
    backbone: _task_pb2.ArtifactRef
    locator: _task_pb2.ArtifactRef
    precision: str
    def __init__(self, photos: _Optional[_Iterable[str]] = ..., backbone: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., locator: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., precision: _Optional[str] = ...) -> None: ...

class AssemblePlacesRequest(_message.Message):
    __slots__ = ("features", "grounding", "locator", "shards")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    GROUNDING_FIELD_NUMBER: _ClassVar[int]
    LOCATOR_FIELD_NUMBER: _ClassVar[int]
    SHARDS_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    grounding: _task_pb2.ArtifactRef
    locator: _task_pb2.ArtifactRef
    shards: _containers.RepeatedCompositeFieldContainer[_task_pb2.ArtifactRef]
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., grounding: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., locator: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., shards: _Optional[_Iterable[_Union[_task_pb2.ArtifactRef, _Mapping]]] = ...) -> None: ...
