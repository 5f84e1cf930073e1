"""Saving, finding and loading artifacts.

`objects/` holds data files and manifests under their own hashes, so writers never conflict. A *link* gives a
manifest a name, such as the key of the task that made it. Data comes first, then the manifest, then the link:
a half-written artifact does not exist.
"""

import hashlib
import json
import threading
from typing import Any, cast

from pydantic import BaseModel, TypeAdapter, ValidationError

from mcbm.errors import InputError, NotFoundError
from mcbm.store.artifact import A, Artifact, Digest, Ref
from mcbm.store.blobs import Blobs

_LINK: TypeAdapter[Ref[Any]] = TypeAdapter(Ref)


class Manifest(BaseModel):
    kind: str
    format: int
    fields: dict[str, Any]
    files: dict[str, Digest]


class Store:
    def __init__(self, blobs: Blobs) -> None:
        self.blobs = blobs
        self._keeping = threading.Lock()
        self._kept: dict[Ref[Any], Artifact] = {}

    def save(self, artifact: A) -> Ref[A]:
        fields, files = artifact.pack()
        digests = {name: self._write(name, data) for name, data in files.items()}
        manifest = Manifest(kind=type(artifact).__name__, format=artifact.format, fields=fields, files=digests)
        text = json.dumps(manifest.model_dump(), sort_keys=True, indent=1)
        return Ref(manifest.kind, self._write("manifest.json", text.encode()))

    def load(self, ref: Ref[A]) -> A:
        """Callers may share the result, so its tensors are never to be changed in place."""
        if not Artifact.registry.get(ref.kind, Artifact).kept:
            return self._load(ref)
        with self._keeping:
            if ref not in self._kept:
                self._kept = {ref: self._load(ref)}
            return cast(A, self._kept[ref])

    def field(self, ref: Ref[Any], name: str) -> Any:
        """One of an artifact's plain fields, as JSON has it. No data file is read."""
        return self._manifest(ref).fields[name]

    def _load(self, ref: Ref[A]) -> A:
        manifest = self._manifest(ref)
        files = {name: self._read(name, digest) for name, digest in manifest.files.items()}
        return cast(A, Artifact.registry[manifest.kind].unpack(manifest.fields, files))

    def _manifest(self, ref: Ref[Any]) -> Manifest:
        manifest = Manifest.model_validate_json(self._read("manifest.json", ref.digest))
        kind = Artifact.registry.get(manifest.kind)
        if manifest.kind != ref.kind:
            raise InputError(f"Artifact {ref.digest[:12]} is a {manifest.kind}, not a {ref.kind}.")
        if kind is None or manifest.format != kind.format:
            raise InputError(
                f"{self.blobs} holds a {manifest.kind} in format {manifest.format}, which this version of mcbm "
                "cannot read. Upgrade mcbm."
            )
        return manifest

    def link(self, name: str, ref: Ref[Any]) -> None:
        self.blobs.put(f"{name}.json", _LINK.dump_json(ref))

    def find(self, name: str) -> Ref[Any] | None:
        data = self.blobs.get(f"{name}.json")
        try:
            return None if data is None else _LINK.validate_json(data)
        except ValidationError:
            raise self._damaged(f"{name}.json") from None

    def _write(self, file: str, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        if not self.blobs.has(name := _object_name(file, digest)):
            self.blobs.put(name, data)
        return digest

    def _read(self, file: str, digest: str) -> bytes:
        data = self.blobs.get(name := _object_name(file, digest))
        if data is None:
            raise NotFoundError(f"{name} is missing from {self.blobs}. Restore it, or fit again into a new folder.")
        if hashlib.sha256(data).hexdigest() != digest:
            raise self._damaged(name)
        return data

    def _damaged(self, name: str) -> InputError:
        return InputError(f"{name} in {self.blobs} is damaged. Restore it, or fit again into a new folder.")


def _object_name(file: str, digest: str) -> str:
    return f"objects/{digest}.{file.rpartition('.')[2]}"
