"""`mcbm check` on 100,000 generated files, as a user runs it."""

import io
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from PIL import Image

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row

FILES, CLASSES = 100_000, 100


def _write(folder: Path) -> int:
    """JPEGs that differ in a comment, which is quick to write and as much work to check. Returns the bytes in one."""
    buffer = io.BytesIO()
    Image.frombytes("RGB", (32, 32), random.Random(0).randbytes(3072)).resize((224, 224)).save(buffer, "JPEG")
    jpeg, rows = buffer.getvalue(), ["path,label"]
    for label in range(CLASSES):
        (folder / str(label)).mkdir()
    for index in range(FILES):
        name = f"{index % CLASSES}/{index}.jpg"
        (folder / name).write_bytes(jpeg[:2] + b"\xff\xfe\x00\x06" + index.to_bytes(4) + jpeg[2:])
        rows.append(f"{name},{index % CLASSES}")
    (folder / "labels.csv").write_text("\n".join(rows), "utf-8")
    return len(jpeg)


def _check(data: Path) -> float:
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-m", "mcbm.services.cli", "check", data, "--json"], capture_output=True, check=True
    )
    seconds = time.perf_counter() - start
    assert sum(json.loads(done.stdout)["classes"].values()) == FILES
    return seconds


def run(bench: Bench) -> list[Row]:
    bench.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=bench.work) as scratch:
        folder = Path(scratch)
        note = f"JPEGs of {_write(folder) / 1000:.0f} kB, just written and so likely cached. Every byte is hashed"
        sources = {"class folders": folder, "a CSV": folder / "labels.csv"}
        return [
            Row(f"`mcbm check`, {FILES:,} files in {kind}", _check(data), note=note) for kind, data in sources.items()
        ]
