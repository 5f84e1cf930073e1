from google.protobuf import struct_pb2 as _struct_pb2
from mcbm.rpc.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ChooseImagesRequest(_message.Message):
    __slots__ = ("features", "concepts", "settings", "seed")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    concepts: _task_pb2.ArtifactRef
    settings: _struct_pb2.Struct
    seed: int
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class PlanAuditRequest(_message.Message):
    __slots__ = ("features", "concepts", "labels", "everything", "inspections")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    EVERYTHING_FIELD_NUMBER: _ClassVar[int]
    INSPECTIONS_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    concepts: _task_pb2.ArtifactRef
    labels: _containers.RepeatedCompositeFieldContainer[_task_pb2.ArtifactRef]
    everything: bool
    inspections: _task_pb2.ArtifactRef
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., labels: _Optional[_Iterable[_Union[_task_pb2.ArtifactRef, _Mapping]]] = ..., everything: _Optional[bool] = ..., inspections: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ...) -> None: ...

class LabelLocallyRequest(_message.Message):
    __slots__ = ("questions", "concepts", "embeddings")
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    questions: _task_pb2.ArtifactRef
    concepts: _task_pb2.ArtifactRef
    embeddings: _task_pb2.ArtifactRef
    def __init__(self, questions: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., embeddings: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ...) -> None: ...

class TryLlmRequest(_message.Message):
    __slots__ = ("llm", "part", "terms", "pixels", "images")
    LLM_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    llm: _struct_pb2.Struct
    part: int
    terms: _struct_pb2.Struct
    pixels: int
    images: int
    def __init__(self, llm: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., part: _Optional[int] = ..., terms: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., pixels: _Optional[int] = ..., images: _Optional[int] = ...) -> None: ...

class ChooseReferencesRequest(_message.Message):
    __slots__ = ("features", "concepts", "count")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    concepts: _task_pb2.ArtifactRef
    count: int
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., count: _Optional[int] = ...) -> None: ...

class ChooseFirstRoundRequest(_message.Message):
    __slots__ = ("features", "concepts", "settings", "seed")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    concepts: _task_pb2.ArtifactRef
    settings: _struct_pb2.Struct
    seed: int
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class SplitQuestionsRequest(_message.Message):
    __slots__ = ("questionnaire",)
    QUESTIONNAIRE_FIELD_NUMBER: _ClassVar[int]
    questionnaire: _task_pb2.ArtifactRef
    def __init__(self, questionnaire: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ...) -> None: ...

class LabelWithLlmRequest(_message.Message):
    __slots__ = ("llm", "part", "terms", "features", "concepts", "questions", "references", "domain", "grid", "seed")
    LLM_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    QUESTIONS_FIELD_NUMBER: _ClassVar[int]
    REFERENCES_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    GRID_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    llm: _struct_pb2.Struct
    part: int
    terms: _struct_pb2.Struct
    features: _task_pb2.ArtifactRef
    concepts: _task_pb2.ArtifactRef
    questions: _task_pb2.ArtifactRef
    references: _task_pb2.ArtifactRef
    domain: str
    grid: _struct_pb2.Struct
    seed: int
    def __init__(self, llm: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., part: _Optional[int] = ..., terms: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., questions: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., references: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., domain: _Optional[str] = ..., grid: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...
