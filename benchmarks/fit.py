"""`mcbm fit` from an empty store, then again, and how quickly the other commands start."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row

MCBM = [sys.executable, "-m", "mcbm.services.cli"]


def run(bench: Bench) -> list[Row]:
    name, folder = bench.main_set, bench.work / "fit"
    shutil.rmtree(folder, ignore_errors=True)
    weights = ["--weights", bench.weights(name)] if bench.weights(name) else []
    fit = [*MCBM, "fit", bench.source(name), "--model", "timm/resnet18.a1_in1k", *weights, "--out", folder / "run"]
    cold = os.environ | {"MCBM_CACHE": str(folder / "phrases")}
    (first, memory), (again, _) = timed(fit, cold), timed(fit, cold)
    metrics = json.loads((folder / "run/metrics.json").read_bytes())
    model, black_box = metrics["model"], metrics["black_box"]["accuracy"]
    quality = f"{model['accuracy']:.1%} at a length of {model['predicted_ncc']:.2f}; black box {black_box:.1%}"
    explain = [*MCBM, "explain", folder / "run", next(bench.source(name).glob("test/*/*.jpg"))]
    return [
        Row(
            f"`mcbm fit` on {name}, nothing cached but the downloads", first, note=f"{memory:.1f} GB at most; {quality}"
        ),
        Row("The same command again", again),
        Row("`mcbm --help`", _median([*MCBM, "--help"])),
        Row(
            "`mcbm explain` of one image",
            _median(explain),
            "importing torch and timm",
            _median([sys.executable, "-c", "import torch, timm"]),
        ),
    ]


def timed(command: list[object], environment: dict[str, str] | None = None) -> tuple[float, float]:
    """A command's seconds, and its peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, env=environment)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def _median(command: list[object]) -> float:
    return statistics.median(timed(command)[0] for _ in range(3))
