from types import SimpleNamespace

import huggingface_hub
import pytest

from mcbm.errors import InputError, NotFoundError, UnavailableError
from mcbm.models import hub

MODEL = "timm/resnet18.a1_in1k"


def fail_downloads(monkeypatch, error):
    def download(*args, **kwargs):
        raise error

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)


def test_a_cached_model_needs_no_network(monkeypatch):
    folder = hub.snapshot(MODEL)
    fail_downloads(monkeypatch, ConnectionError())

    assert hub.snapshot(MODEL) == folder
    assert (folder / "model.safetensors").exists()
    assert len(hub.revision(MODEL)) == 40


def test_no_network_is_named_as_the_cause(monkeypatch):
    fail_downloads(monkeypatch, ConnectionError("name resolution failed"))

    with pytest.raises(UnavailableError, match=r"name resolution failed.*Check the network"):
        hub.snapshot("someone/model")


def test_a_model_that_the_hub_lacks_is_unknown(monkeypatch):
    error = OSError()
    error.response = SimpleNamespace(status_code=404)
    fail_downloads(monkeypatch, error)

    with pytest.raises(NotFoundError, match="Unknown model 'someone/model'"):
        hub.snapshot("someone/model")


@pytest.mark.parametrize("name", ["./no/such/folder", "runs/my model/best"])
def test_a_missing_folder_is_not_looked_for_on_the_hub(name, monkeypatch):
    fail_downloads(monkeypatch, ConnectionError())

    with pytest.raises(NotFoundError):
        hub.snapshot(name)


def test_a_checkpoint_given_as_the_model_points_to_weights(tmp_path):
    (tmp_path / "best.pt").touch()

    with pytest.raises(InputError, match="--weights"):
        hub.snapshot(str(tmp_path / "best.pt"))


def test_a_folders_revision_follows_its_contents(tmp_path):
    revisions = []
    for content in (b"one", b"two", b"one"):
        (tmp_path / "model.safetensors").write_bytes(content)
        revisions.append(hub.revision(str(tmp_path)))

    assert revisions[0] == revisions[2] != revisions[1]
