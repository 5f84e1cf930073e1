"""Jobs are tested against a real API server, in tests/system/cluster."""

import shutil
import sys
import time

import pytest

from mcbm.errors import InputError
from mcbm.services.orchestrator.runs.launchers import Jobs, Processes


def test_a_process_that_keeps_failing_is_given_up(monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    launcher, deadline = Processes(), time.monotonic() + 20

    while (reason := launcher.ensure("run")) is None and time.monotonic() < deadline:
        time.sleep(0.01)

    assert reason == "It was started 7 times, and last ended with status 1."


@pytest.mark.parametrize("text", ["", "kind: Job", "metadata: {namespace: a}", "{"])
def test_a_template_that_is_no_job_is_refused_at_the_start(tmp_path, text):
    (tmp_path / "job.yaml").write_text(text)

    with pytest.raises(InputError, match="must hold a Job"):
        Jobs(tmp_path / "job.yaml")
