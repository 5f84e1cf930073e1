"""An artifact is a typed record. Tensors become safetensors, tables Parquet and the rest JSON; nothing is pickled."""

import io
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, Self, TypeVar

import safetensors.torch
from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from torch import Tensor, device

Digest = Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{64}$")]
_TENSORS = "tensors.safetensors"


def added(default: Any = None) -> Any:
    """A field that older artifacts lack. At its default it is not stored, so their digests stay as they were."""
    return Field(default, exclude_if=lambda value: type(value) is type(default) and value == default)


class Artifact(BaseModel):
    """Subclasses declare fields. Raise `format` when stored artifacts of the kind would be misread."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True)

    format: ClassVar[int] = 1
    kept: ClassVar[bool] = False  # it is large and most tasks read it, so a store keeps the last one in memory
    registry: ClassVar[dict[str, type["Artifact"]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        Artifact.registry[cls.__name__] = cls

    def to(self, place: device) -> Self:
        """With its tensors on a device."""
        return self.model_copy(update={name: value.to(place) for name, value in self if isinstance(value, Tensor)})

    def pack(self) -> tuple[dict[str, Any], dict[str, bytes]]:
        """The fields that go into the manifest, and the data files by name."""
        import pyarrow.parquet

        tensors: dict[str, Tensor] = {}
        files: dict[str, bytes] = {}
        plain: set[str] = set()
        for name, value in self:
            if isinstance(value, Tensor):
                tensors[name] = value.detach().cpu().contiguous().clone()
            elif isinstance(value, bytes):
                files[f"{name}.bin"] = value
            elif isinstance(value, pyarrow.Table):
                buffer = io.BytesIO()
                pyarrow.parquet.write_table(value, buffer)
                files[f"{name}.parquet"] = buffer.getvalue()
            else:
                plain.add(name)
        if tensors:
            files[_TENSORS] = safetensors.torch.save(tensors)
        return self.model_dump(mode="json", include=plain), files

    @classmethod
    def unpack(cls, fields: dict[str, Any], files: dict[str, bytes]) -> Self:
        values = dict(fields)
        for file, data in files.items():
            name, _, suffix = file.partition(".")
            if file == _TENSORS:
                values |= safetensors.torch.load(data)
            elif suffix == "parquet":
                import pyarrow.parquet  # not at the top: a model has no tables, and should open quickly

                values[name] = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read(use_threads=False)
            else:
                values[name] = data
        return cls.model_validate(values)


A = TypeVar("A", bound=Artifact)


@dataclass(frozen=True)
class Ref(Generic[A]):
    """An artifact's kind and the SHA-256 of its manifest, which lists the SHA-256 of each of its files."""

    kind: str
    digest: Digest
