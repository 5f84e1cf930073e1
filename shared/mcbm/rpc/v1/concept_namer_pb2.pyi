from google.protobuf import struct_pb2 as _struct_pb2
from mcbm.rpc.v1 import task_pb2 as _task_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ChoosePhrasesRequest(_message.Message):
    __slots__ = ("features", "embeddings", "domain", "vocabulary", "model", "builtin")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    BUILTIN_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    embeddings: _task_pb2.ArtifactRef
    domain: str
    vocabulary: _struct_pb2.ListValue
    model: _task_pb2.ImageTextModel
    builtin: str
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., embeddings: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., domain: _Optional[str] = ..., vocabulary: _Optional[_Union[_struct_pb2.ListValue, _Mapping]] = ..., model: _Optional[_Union[_task_pb2.ImageTextModel, _Mapping]] = ..., builtin: _Optional[str] = ...) -> None: ...

class NameLocallyRequest(_message.Message):
    __slots__ = ("features", "embeddings", "dictionary", "phrasebook", "model", "settings", "seed")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    DICTIONARY_FIELD_NUMBER: _ClassVar[int]
    PHRASEBOOK_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    embeddings: _task_pb2.ArtifactRef
    dictionary: _task_pb2.ArtifactRef
    phrasebook: _task_pb2.ArtifactRef
    model: _task_pb2.ImageTextModel
    settings: _struct_pb2.Struct
    seed: int
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., embeddings: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., dictionary: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., phrasebook: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., model: _Optional[_Union[_task_pb2.ImageTextModel, _Mapping]] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., seed: _Optional[int] = ...) -> None: ...

class FindSiblingsRequest(_message.Message):
    __slots__ = ("concepts", "phrasebook", "model", "words")
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    PHRASEBOOK_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    concepts: _task_pb2.ArtifactRef
    phrasebook: _task_pb2.ArtifactRef
    model: _task_pb2.ImageTextModel
    words: str
    def __init__(self, concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., phrasebook: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., model: _Optional[_Union[_task_pb2.ImageTextModel, _Mapping]] = ..., words: _Optional[str] = ...) -> None: ...

class DrawNamesRequest(_message.Message):
    __slots__ = ("features", "embeddings", "phrasebook", "concepts", "count", "seed")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    PHRASEBOOK_FIELD_NUMBER: _ClassVar[int]
    CONCEPTS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    embeddings: _task_pb2.ArtifactRef
    phrasebook: _task_pb2.ArtifactRef
    concepts: _task_pb2.ArtifactRef
    count: int
    seed: int
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., embeddings: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., phrasebook: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., concepts: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., count: _Optional[int] = ..., seed: _Optional[int] = ...) -> None: ...

class PlanNamingRequest(_message.Message):
    __slots__ = ("features", "dictionary", "examples", "coverage", "seed", "most")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    DICTIONARY_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    COVERAGE_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MOST_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    dictionary: _task_pb2.ArtifactRef
    examples: int
    coverage: float
    seed: int
    most: int
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., dictionary: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., examples: _Optional[int] = ..., coverage: _Optional[float] = ..., seed: _Optional[int] = ..., most: _Optional[int] = ...) -> None: ...

class NameWithLlmRequest(_message.Message):
    __slots__ = ("llm", "part", "terms", "features", "dictionary", "examples", "domain", "pixels", "precision", "words")
    LLM_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    DICTIONARY_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    PIXELS_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    llm: _struct_pb2.Struct
    part: int
    terms: _struct_pb2.Struct
    features: _task_pb2.ArtifactRef
    dictionary: _task_pb2.ArtifactRef
    examples: _task_pb2.ArtifactRef
    domain: str
    pixels: int
    precision: str
    words: str
    def __init__(self, llm: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., part: _Optional[int] = ..., terms: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., dictionary: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., examples: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., domain: _Optional[str] = ..., pixels: _Optional[int] = ..., precision: _Optional[str] = ..., words: _Optional[str] = ...) -> None: ...

class EmbedNamesRequest(_message.Message):
    __slots__ = ("llm", "part", "terms", "names")
    LLM_FIELD_NUMBER: _ClassVar[int]
    PART_FIELD_NUMBER: _ClassVar[int]
    TERMS_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    llm: _struct_pb2.Struct
    part: int
    terms: _struct_pb2.Struct
    names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, llm: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., part: _Optional[int] = ..., terms: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ..., names: _Optional[_Iterable[str]] = ...) -> None: ...

class MergeNamesRequest(_message.Message):
    __slots__ = ("dictionary", "names", "embeddings", "cosine", "namer", "revision")
    DICTIONARY_FIELD_NUMBER: _ClassVar[int]
    NAMES_FIELD_NUMBER: _ClassVar[int]
    EMBEDDINGS_FIELD_NUMBER: _ClassVar[int]
    COSINE_FIELD_NUMBER: _ClassVar[int]
    NAMER_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    dictionary: _task_pb2.ArtifactRef
    names: _containers.RepeatedCompositeFieldContainer[_task_pb2.ArtifactRef]
    embeddings: _struct_pb2.Value
    cosine: float
    namer: str
    revision: str
    def __init__(self, dictionary: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., names: _Optional[_Iterable[_Union[_task_pb2.ArtifactRef, _Mapping]]] = ..., embeddings: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., cosine: _Optional[float] = ..., namer: _Optional[str] = ..., revision: _Optional[str] = ...) -> None: ...

class GroundPhrasesRequest(_message.Message):
    __slots__ = ("thumbnails", "rows", "classes", "domain", "vocabulary", "model", "part_model", "builtin", "like")
    THUMBNAILS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    DOMAIN_FIELD_NUMBER: _ClassVar[int]
    VOCABULARY_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PART_MODEL_FIELD_NUMBER: _ClassVar[int]
    BUILTIN_FIELD_NUMBER: _ClassVar[int]
    LIKE_FIELD_NUMBER: _ClassVar[int]
    thumbnails: _task_pb2.ArtifactRef
    rows: _containers.RepeatedScalarFieldContainer[int]
    classes: _containers.RepeatedScalarFieldContainer[str]
    domain: str
    vocabulary: _struct_pb2.Value
    model: _task_pb2.ImageTextModel
    part_model: _task_pb2.PartModel
    builtin: str
    like: _task_pb2.ArtifactRef
    def __init__(self, thumbnails: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., rows: _Optional[_Iterable[int]] = ..., classes: _Optional[_Iterable[str]] = ..., domain: _Optional[str] = ..., vocabulary: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., model: _Optional[_Union[_task_pb2.ImageTextModel, _Mapping]] = ..., part_model: _Optional[_Union[_task_pb2.PartModel, _Mapping]] = ..., builtin: _Optional[str] = ..., like: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ...) -> None: ...

class NameByPlaceRequest(_message.Message):
    __slots__ = ("features", "inspections", "dictionary", "settings")
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    INSPECTIONS_FIELD_NUMBER: _ClassVar[int]
    DICTIONARY_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    features: _task_pb2.ArtifactRef
    inspections: _task_pb2.ArtifactRef
    dictionary: _task_pb2.ArtifactRef
    settings: _struct_pb2.Struct
    def __init__(self, features: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., inspections: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., dictionary: _Optional[_Union[_task_pb2.ArtifactRef, _Mapping]] = ..., settings: _Optional[_Union[_struct_pb2.Struct, _Mapping]] = ...) -> None: ...
