import json

import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mcbm.artifacts.labels import Labels
from mcbm.artifacts.shards import Matrix, ShardedMatrix, Thumbnails, photo_shards
from mcbm.context import Context, perform
from mcbm.errors import InputError, NotFoundError, UnavailableError
from mcbm.settings.run import SaeSettings
from mcbm.store import FolderBlobs, Ref, Store
from mcbm.tasks import TrainSae

FEATURES = Ref("Features", "a" * 64)


@pytest.fixture
def store(tmp_path):
    return Store(FolderBlobs(tmp_path))


def test_tensors_and_tables_come_back_as_saved(store):
    values, table = torch.randn(3, 4).T, pa.table({"jpeg": [b"one", b"two"]})

    assert torch.equal(store.load(store.save(Matrix(values=values))).values, values)
    assert store.load(store.save(Thumbnails(table=table))).table == table


def test_a_plain_field_is_read_without_the_data_files(store, tmp_path):
    rows = torch.arange(3)
    ref = store.save(Labels(concepts=rows, rows=rows, targeted=rows, random=rows, values=rows, annotator="a model"))
    next(tmp_path.glob("objects/*.safetensors")).unlink()

    assert store.field(ref, "annotator") == "a model"


def test_only_the_last_artifact_of_a_kept_kind_stays_in_memory(store, monkeypatch):
    one, other = (store.save(Matrix(values=torch.ones(size))) for size in (1, 2))
    assert store.load(one) is not store.load(one)

    monkeypatch.setattr(Matrix, "kept", True)

    assert (first := store.load(one)) is store.load(one)
    assert len(store.load(other).values) == 2
    assert store.load(one) is not first


def test_a_reference_depends_on_the_contents_alone(store, tmp_path):
    other = Store(FolderBlobs(tmp_path / "other"))

    assert store.save(Matrix(values=torch.ones(2))) == other.save(Matrix(values=torch.ones(2)))
    assert store.save(Matrix(values=torch.ones(2))) != store.save(Matrix(values=torch.tensor([1.0, 2.0])))


@pytest.mark.parametrize("writes", [0, 1, 2])
def test_a_task_that_died_while_saving_is_done_again(tmp_path, writes):
    class Dying(FolderBlobs):
        def put(self, name, data):
            if len(self.names("")) == writes:
                raise KeyboardInterrupt
            super().put(name, data)

    task, calls = TrainSae(features=FEATURES, settings=SaeSettings(), seed=0, precision="float32"), []
    stages = {TrainSae: lambda *_: calls.append(1) or Matrix(values=torch.ones(2))}
    with pytest.raises(KeyboardInterrupt):
        perform(task, stages, Context(Store(Dying(tmp_path))))
    context = Context(Store(FolderBlobs(tmp_path)))
    first, second = perform(task, stages, context), perform(task, stages, context)

    assert len(calls) == 2
    assert first == second
    assert context.store.load(first).values.tolist() == [1, 1]


def test_inputs_settings_and_seed_all_change_a_key():
    base = {"features": FEATURES, "settings": SaeSettings(), "seed": 0, "precision": "float32"}
    changes = [{}, {"seed": 1}, {"settings": SaeSettings(epochs=3)}, {"features": Ref("Features", "b" * 64)}]

    assert len({TrainSae(**base | change).key for change in changes}) == 4


def test_a_damaged_or_missing_file_is_named(store, tmp_path):
    ref = store.save(Matrix(values=torch.ones(2)))
    (file,) = tmp_path.glob("objects/*.safetensors")
    file.write_bytes(file.read_bytes()[:-1] + b"\1")
    with pytest.raises(InputError, match=f"{file.name} .* is damaged"):
        store.load(ref)
    file.unlink()
    with pytest.raises(NotFoundError, match=f"{file.name} is missing"):
        store.load(ref)


def test_a_newer_format_is_refused_not_misread(store, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Matrix, "format", 99)
        ref = store.save(Matrix(values=torch.ones(2)))

    assert json.loads((tmp_path / "objects" / f"{ref.digest}.json").read_bytes())["format"] == 99
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        store.load(ref)


def test_a_folder_that_cannot_be_written_says_so(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UnavailableError, match="Cannot write to"):
        Store(FolderBlobs(tmp_path / "file")).save(Matrix(values=torch.ones(2)))


@given(sizes=st.lists(st.integers(1, 6), min_size=1, max_size=4), data=st.data())
def test_rows_come_from_shards_as_from_one_matrix(tmp_path_factory, sizes, data):
    store, whole = Store(FolderBlobs(tmp_path_factory.mktemp("s"))), torch.randn(sum(sizes), 2, 3)
    matrix = ShardedMatrix(shards=[store.save(Matrix(values=part)) for part in whole.split(sizes)], sizes=sizes)
    rows = torch.tensor(data.draw(st.lists(st.integers(0, len(whole) - 1), min_size=1, max_size=10)))

    assert torch.equal(matrix.take(store, rows), whole[rows])


def test_a_new_image_disturbs_one_shard():
    generator = torch.Generator().manual_seed(0)
    digests = [f"{value:015x}".ljust(64, "0") for value in torch.randint(16**15, (1501,), generator=generator).tolist()]
    before, after = photo_shards(digests[:-1]), photo_shards(digests)

    assert sorted(digest for shard in after for digest in shard) == sorted(digests)
    assert len(before) == len(after) == 8
    assert sum(old != new for old, new in zip(before, after, strict=True)) == 1
