"""What the store needs of a back end, asked of a folder and of a real MinIO."""

import random
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from mcbm.artifacts.shards import Matrix
from mcbm.errors import InputError, UnavailableError
from mcbm.services.cli.local_stack import Stack
from mcbm.settings.service import S3Settings
from mcbm.store import FolderBlobs, Store
from mcbm.store.s3 import S3Blobs
from tests.system.stack_driver import kill, s3_settings


@pytest.fixture(scope="module")
def minio(tmp_path_factory):
    """A stack of which only the store is started."""
    stack = Stack(tmp_path_factory.mktemp("minio"))
    stack.members["minio"].start()
    try:
        stack.wait("minio")
        yield stack
    finally:
        stack.stop("minio")


def new_bucket(minio, **options):
    blobs = S3Blobs(s3_settings(minio, uuid.uuid4().hex), **options)
    blobs.create()
    blobs.create()
    return blobs


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path):
    return FolderBlobs(tmp_path) if request.param == "folder" else new_bucket(request.getfixturevalue("minio"))


@pytest.mark.parametrize("size", [0, 1, 70 * 2**20])
def test_bytes_come_back_as_they_were_put(blobs, size):
    data = random.Random(0).randbytes(size)

    blobs.put("a/b.bin", data)

    assert blobs.has("a/b.bin") and blobs.get("a/b.bin") == data


def test_what_was_never_put_is_absent_and_a_folder_is_not_a_name(blobs):
    blobs.put("a/b", b"1")

    assert (blobs.get("a/c"), blobs.has("a/c"), blobs.has("a"), blobs.names("c")) == (None, False, False, [])


def test_a_name_can_be_replaced_and_deleted_twice(blobs):
    blobs.put("a", b"old")
    blobs.put("a", b"new")
    assert blobs.get("a") == b"new"

    blobs.delete("a")
    blobs.delete("a")

    assert blobs.get("a") is None


def test_names_are_sorted_whole_and_only_from_their_folder(blobs):
    names = ["a/1/deep", "a/2 + 50%.jpg", "a/鳥?#"]
    for name in [*reversed(names), "ab/other"]:
        blobs.put(name, name.encode())

    assert blobs.names("a") == names
    assert [blobs.get(name).decode() for name in names] == names


@pytest.mark.parametrize("name", ["../outside", "/outside", "a/../../outside"])
def test_a_name_cannot_lead_outside(blobs, name):
    for call in (blobs.get, blobs.has, blobs.names, blobs.delete, lambda name: blobs.put(name, b"")):
        with pytest.raises(InputError):
            call(name)


def test_a_reader_sees_one_whole_write_or_another(blobs):
    versions = [bytes([value]) * 500_000 for value in range(4)]

    def write_and_read(data):
        blobs.put("shared", data)
        return blobs.get("shared")

    with ThreadPoolExecutor(4) as pool:
        assert all(seen in versions for seen in pool.map(write_and_read, versions * 5))


def test_an_artifact_has_the_same_reference_on_any_back_end(blobs, tmp_path):
    store, matrix = Store(blobs), Matrix(values=torch.eye(3))

    store.link("tasks/eye", store.save(matrix))

    assert store.find("tasks/eye") == Store(FolderBlobs(tmp_path / "other")).save(matrix)
    assert store.load(store.find("tasks/eye")).values.equal(matrix.values)


def test_a_write_waits_for_a_store_that_is_restarting(minio):
    patient, impatient = new_bucket(minio), new_bucket(minio, patience=0)
    kill(minio, "minio")
    threading.Timer(1, minio.members["minio"].start).start()

    with pytest.raises(UnavailableError, match="cannot be reached"):
        impatient.get("a")
    patient.put("a", b"kept")

    assert patient.get("a") == b"kept"


def test_wrong_credentials_are_an_error_at_once_and_not_an_empty_store(minio):
    wrong = S3Blobs(S3Settings(**dict(s3_settings(minio, "mcbm")) | {"secret_key": "not-the-secret"}))

    for call in (wrong.get, wrong.has, wrong.names):
        with pytest.raises(UnavailableError, match="credentials"):
            call("a")
