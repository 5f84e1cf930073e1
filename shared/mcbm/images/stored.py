"""The user's image files in a store, for services that share no file system with the user.

A *pack* holds a few dozen megabytes of one shard's files, and the shard's *index* lists the files in each of its packs.
Both are named after the digests that they hold, so an upload can be checked against its name.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
import safetensors.numpy
from pydantic import TypeAdapter, ValidationError

from mcbm.artifacts.shards import photo_shards
from mcbm.context import Photos
from mcbm.errors import InputError, NotFoundError
from mcbm.progress import Progress
from mcbm.store import Blobs
from mcbm.store.artifact import Digest

_PACK_BYTES = 32 * 2**20
_INDEX = TypeAdapter(list[list[Digest]])


class StoredPhotos:
    def __init__(self, blobs: Blobs) -> None:
        self._blobs = blobs

    def add(self, digests: Sequence[str], source: Photos, progress: Progress) -> None:
        """Copy the shards that are missing. An index is written after its packs, so a shard is whole or absent."""
        shards = [shard for shard in photo_shards(digests) if not self._blobs.has(_index_name(shard))]
        for done, shard in enumerate(shards):
            progress.update("Uploading images", done, len(shards))
            index = []
            for pack in _packs(shard, source.open(shard)):
                if not self._blobs.has(name := _pack_name(pack)):
                    arrays = {digest: np.frombuffer(data, np.uint8) for digest, data in pack.items()}
                    self._blobs.put(name, safetensors.numpy.save(arrays))
                index.append(list(pack))
            self._blobs.put(_index_name(shard), _INDEX.dump_json(index))
            progress.update("Uploading images", done + 1, len(shards))

    def open(self, digests: Sequence[str]) -> Callable[[str], bytes]:
        homes: dict[str, str] = {}
        for pack in _INDEX.validate_json(self._get(_index_name(digests))):
            homes |= dict.fromkeys(pack, _pack_name(pack))
        lock = threading.Lock()

        @lru_cache(maxsize=2)  # files are read in order, by threads that may straddle two packs
        def load(name: str) -> dict[str, bytes]:
            return _unpack(name, self._get(name))

        def read(digest: str) -> bytes:
            with lock:
                return load(homes[digest])[digest]

        return read

    def check(self, name: str, data: bytes) -> None:
        """Refuse an uploaded pack or index that is not what its name says."""
        if not name.endswith(".json"):
            _unpack(name, data)
            return
        try:
            packs = _INDEX.validate_json(data)
        except ValidationError:
            raise _mismatch(name) from None
        if name != _index_name(digest for pack in packs for digest in pack):
            raise _mismatch(name)
        if not all(self._blobs.has(_pack_name(pack)) for pack in packs):
            raise InputError(f"{name} lists a pack that is not stored. Upload the packs first.")

    def _get(self, name: str) -> bytes:
        if (data := self._blobs.get(name)) is None:
            raise NotFoundError(f"Images are missing from {self._blobs} ({name}). Run `mcbm fit --server` again.")
        return data


def _packs(shard: Sequence[str], read: Callable[[str], bytes]) -> Iterator[dict[str, bytes]]:
    pack: dict[str, bytes] = {}
    size = 0
    for digest in shard:
        pack[digest] = read(digest)
        size += len(pack[digest])
        if size >= _PACK_BYTES or digest == shard[-1]:
            yield pack
            pack, size = {}, 0


def _unpack(name: str, data: bytes) -> dict[str, bytes]:
    try:
        files = {digest: array.tobytes() for digest, array in safetensors.numpy.load(data).items()}
    except (safetensors.SafetensorError, KeyError, TypeError):  # the last two for types that NumPy lacks
        raise _mismatch(name) from None
    if any(hashlib.sha256(file).hexdigest() != digest for digest, file in files.items()) or name != _pack_name(files):
        raise _mismatch(name)
    return files


def _mismatch(name: str) -> InputError:
    return InputError(f"{name} does not hold the images that its name stands for. Upload them again.")


def _index_name(digests: Iterable[str]) -> str:
    return f"photos/{_key(digests)}.json"


def _pack_name(digests: Iterable[str]) -> str:
    return f"photos/{_key(digests)}.safetensors"


def _key(digests: Iterable[str]) -> str:
    return hashlib.sha256("".join(sorted(digests)).encode()).hexdigest()
