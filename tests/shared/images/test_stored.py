import hashlib
import json
import random

import pytest

from mcbm.artifacts.shards import photo_shards
from mcbm.errors import InputError
from mcbm.images import stored
from mcbm.images.stored import StoredPhotos
from mcbm.progress import Silent
from mcbm.store import FolderBlobs


class Files(dict):
    def __init__(self, count):
        super().__init__()
        for index in range(count):
            data = random.Random(index).randbytes(100)
            self[hashlib.sha256(data).hexdigest()] = data
        self.opened = []

    def open(self, digests):
        self.opened.append(digests)
        return self.__getitem__


@pytest.fixture
def blobs(tmp_path, monkeypatch):
    monkeypatch.setattr(stored, "_PACK_BYTES", 5000)
    return FolderBlobs(tmp_path)


def test_photos_come_back_from_packs_of_bounded_size(blobs):
    files, photos = Files(600), StoredPhotos(blobs)

    photos.add(list(files), files, Silent())

    for shard in photo_shards(list(files)):
        assert list(map(photos.open(shard), shard)) == [files[digest] for digest in shard]
    indexes = [json.loads(blobs.get(name)) for name in blobs.names("photos") if name.endswith(".json")]
    assert max(len(pack) for index in indexes for pack in index) == 50


def test_one_more_photo_uploads_one_shard(blobs):
    before, after = Files(600), Files(601)
    StoredPhotos(blobs).add(list(before), before, Silent())

    StoredPhotos(blobs).add(list(after), after, Silent())

    assert (len(before.opened), len(after.opened)) == (4, 1)


def test_an_upload_must_be_what_its_name_says(blobs):
    files, photos = Files(80), StoredPhotos(blobs)
    photos.add(list(files), files, Silent())
    index, first, second = sorted(blobs.names("photos"), key=lambda name: name.rpartition(".")[2])
    for name in (index, first, second):
        photos.check(name, blobs.get(name))

    wrong = [
        (first, blobs.get(second)),
        (first, blobs.get(first)[:-1] + b"?"),
        (first, b"not a pack"),
        (index, json.dumps(json.loads(blobs.get(index))[:1]).encode()),
        (index, json.dumps([list(files)]).encode()),  # the right images, in a pack that was never sent
        (index, b"[1]"),
    ]
    for name, data in wrong:
        with pytest.raises(InputError):
            photos.check(name, data)
