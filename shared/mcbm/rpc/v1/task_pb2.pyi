from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ArtifactRef(_message.Message):
    __slots__ = ("kind", "digest")
    KIND_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    kind: str
    digest: str
    def __init__(self, kind: _Optional[str] = ..., digest: _Optional[str] = ...) -> None: ...

class ImageTextModel(_message.Message):
    __slots__ = ("name", "revision", "precision")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    precision: str
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., precision: _Optional[str] = ...) -> None: ...

class PartModel(_message.Message):
    __slots__ = ("name", "revision", "precision")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    name: str
    revision: str
    precision: str
    def __init__(self, name: _Optional[str] = ..., revision: _Optional[str] = ..., precision: _Optional[str] = ...) -> None: ...

class TaskUpdate(_message.Message):
    __slots__ = ("progress", "note", "result")
    class Progress(_message.Message):
        __slots__ = ("activity", "done", "total")
        ACTIVITY_FIELD_NUMBER: _ClassVar[int]
        DONE_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        activity: str
        done: int
        total: int
        def __init__(self, activity: _Optional[str] = ..., done: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    progress: TaskUpdate.Progress
    note: str
    result: ArtifactRef
    def __init__(self, progress: _Optional[_Union[TaskUpdate.Progress, _Mapping]] = ..., note: _Optional[str] = ..., result: _Optional[_Union[ArtifactRef, _Mapping]] = ...) -> None: ...

class DescribeRequest(_message.Message):
    __slots__ = ("image_text_model", "text_model", "part_model")
    IMAGE_TEXT_MODEL_FIELD_NUMBER: _ClassVar[int]
    TEXT_MODEL_FIELD_NUMBER: _ClassVar[int]
    PART_MODEL_FIELD_NUMBER: _ClassVar[int]
    image_text_model: str
    text_model: str
    part_model: str
    def __init__(self, image_text_model: _Optional[str] = ..., text_model: _Optional[str] = ..., part_model: _Optional[str] = ...) -> None: ...

class DescribeResponse(_message.Message):
    __slots__ = ("precision", "image_text_revision", "text_revision", "part_revision")
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    IMAGE_TEXT_REVISION_FIELD_NUMBER: _ClassVar[int]
    TEXT_REVISION_FIELD_NUMBER: _ClassVar[int]
    PART_REVISION_FIELD_NUMBER: _ClassVar[int]
    precision: str
    image_text_revision: str
    text_revision: str
    part_revision: str
    def __init__(self, precision: _Optional[str] = ..., image_text_revision: _Optional[str] = ..., text_revision: _Optional[str] = ..., part_revision: _Optional[str] = ...) -> None: ...
