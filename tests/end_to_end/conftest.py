import sys
from typing import NamedTuple

import pytest

from mcbm.services.cli.main import main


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


@pytest.fixture
def config(shared_store, tmp_path):
    """A settings file that reuses other tests' work, and leaves out the baselines."""
    (tmp_path / "quick.yaml").write_text(f"store: {shared_store}\nbaselines: false\n", "utf-8")
    return tmp_path / "quick.yaml"
