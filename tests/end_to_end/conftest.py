import json
import sys
from typing import NamedTuple

import pytest
import timm
from safetensors.torch import save_file

from mcbm.services.cli.main import main
from tests.tiny_models import seeded


class Result(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch):
    """Run `mcbm ...` in this process. An exception that would be a traceback fails the test."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["mcbm", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main()
        return Result(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def quick(shared_store):
    """Settings that reuse other tests' work, and leave out the baselines and the curve."""
    return {"store": str(shared_store), "baselines": False, "head": {"curve": []}}


@pytest.fixture(scope="session")
def tiny(quick, tiny_helpers, tmp_path_factory):
    """The same with untrained models throughout, for a fit of seconds whose names mean nothing."""
    weights = tmp_path_factory.mktemp("classifier") / "tiny.safetensors"
    save_file(seeded(timm.create_model("test_resnet", num_classes=0)).state_dict(), weights)
    classifier = {"model": "timm/test_resnet", "weights": str(weights), "preprocess": {"resize": 235, "crop": 224}}
    return quick | tiny_helpers | classifier | {"sae": {"min_steps": 200}}


@pytest.fixture
def file_of(tmp_path):
    def write(settings):
        (tmp_path / "settings.json").write_text(json.dumps(settings))
        return tmp_path / "settings.json"

    return write


@pytest.fixture
def config(file_of, tiny):
    return file_of(tiny)
