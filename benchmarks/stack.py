"""What separate services cost: `mcbm fit` in one process, and through the stack, each from an empty store."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row
from mcbm.models import hub
from mcbm.run_folder import RunFolder
from mcbm.services.cli.local_stack import Stack
from mcbm.settings.run import FitSettings


def run(bench: Bench) -> list[Row]:
    name = bench.main_set
    weights = ["--weights", str(path)] if (path := bench.weights(name)) else []
    command = [sys.executable, "-m", "mcbm.services.cli", "fit", str(bench.source(name)), *weights]
    for model in (FitSettings().model, FitSettings().image_text_model):
        hub.snapshot(model)  # or the first run would be timed downloading them

    def fit(out: Path, *options: str, **environment: str) -> float:
        start = time.perf_counter()
        subprocess.run([*command, "--out", out, *options], env=os.environ | environment, stdout=sys.stderr, check=True)
        return time.perf_counter() - start

    bench.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        alone, through = Path(scratch, "embedded"), Path(scratch, "served")
        embedded, start = fit(alone), time.perf_counter()
        with Stack(Path(scratch, "stack")) as stack:
            starting = time.perf_counter() - start
            served = fit(through, "--server", stack.members["orchestrator"].url, MCBM_API_KEY=stack.key)
        accuracies = [json.loads((out / "metrics.json").read_bytes())["model"]["accuracy"] for out in (through, alone)]
        same = RunFolder(alone).current() == RunFolder(through).current()
    outcome = "the same model, byte for byte" if same else "accuracy {:.1%} against {:.1%}".format(*accuracies)
    return [
        Row(
            f"Fit {name} through the stack, upload included",
            served,
            "mcbm in one process",
            embedded,
            note=f"{served / embedded:.2f}x the time; {outcome}",
        ),
        Row("Start the stack", starting),
    ]
