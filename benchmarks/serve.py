"""Full explanations from `mcbm serve`, beside plain predictions from TorchServe's stock image classifier."""

import asyncio
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import httpx
import numpy as np
import safetensors.torch
import timm
import torch

import mcbm
from benchmarks.harness.serve_load import Tally, load, milliseconds, photos
from benchmarks.harness.serve_processes import Server, mcbm_serve, torchserve
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row
from mcbm.numerics.cpus import available_cpus

_CLIENTS = 32
_PEER = "TorchServe `image_classifier`"
_NETWORK = """from timm.models.resnet import BasicBlock, ResNet as Base


class Network(Base):
    def __init__(self):
        super().__init__(BasicBlock, (2, 2, 2, 2), num_classes={classes})
"""


class Tuning(NamedTuple):
    workers: int
    batch: int

    def __str__(self) -> str:
        return f"{self.workers} worker{'s' * (self.workers > 1)}, batches of {self.batch}"


def run(bench: Bench) -> list[Row]:
    folder, jpegs = bench.fit(bench.main_set), photos(bench)
    archive = stock_archive(bench.work / "torchserve", bench.weights(bench.main_set))
    return [*compare(folder, archive, jpegs), *overhead(folder, jpegs)]


def compare(
    folder: Path, archive: Path, jpegs: Sequence[bytes], seconds: float = 15, batches: Sequence[int] = (1, 4, 8, 16)
) -> list[Row]:
    """TorchServe is tuned twice: its best setting for throughput, and its best for a lone request."""
    with mcbm_serve(folder) as server:
        url = f"{server.url}/v1/models/{folder.name}/explain"
        ours_busy, ours_alone = (_measure(url, jpegs, clients, seconds) for clients in (_CLIENTS, 1))
    busy: dict[Tuning, Tally] = {}
    alone: dict[Tuning, Tally] = {}
    cpus = available_cpus()
    for workers in sorted({1, max(1, cpus // 2), cpus}):
        with torchserve(archive, load=False, env={"OMP_NUM_THREADS": str(cpus // workers)}) as server:
            for tuning in (Tuning(workers, batch) for batch in batches):
                url = _register(server, archive, tuning)
                busy[tuning] = _measure(url, jpegs, _CLIENTS, seconds, form=False)
                if tuning.batch == 1:
                    alone[tuning] = _measure(url, jpegs, 1, seconds, form=False)
                httpx.delete(f"{server.management}/models/stock", timeout=60, trust_env=False).raise_for_status()
    fastest = max(busy, key=lambda tuning: busy[tuning].rate)
    quickest = min(alone, key=lambda tuning: milliseconds(alone[tuning].answered, 50))
    note = f"the peer runs eager float32 and explains nothing; its best of {len(busy)} settings: {fastest}"
    return [
        Row(f"Throughput, {_CLIENTS} clients", ours_busy.rate, _PEER, busy[fastest].rate, "images/s", note),
        *(
            Row(
                f"One client, p{percentile}",
                milliseconds(ours_alone.answered, percentile),
                _PEER,
                milliseconds(alone[quickest].answered, percentile),
                "ms",
                f"the peer's best setting: {quickest}",
            )
            for percentile in (50, 99)
        ),
    ]


def overhead(folder: Path, jpegs: Sequence[bytes], images: int = 800) -> list[Row]:
    """Everything but the backbone, up to a typed explanation. On one thread, as a server's worker runs."""
    predictor, threads = mcbm.load(folder), torch.get_num_threads()
    inputs, question = itertools.cycle([predictor.read(jpeg) for jpeg in jpegs]), predictor.question()
    rows = []
    torch.set_num_threads(1)
    for size in (1, 8):
        backbone, explaining = [], []
        for _ in range(images // size):
            batch = list(itertools.islice(inputs, size))
            pixels = torch.from_numpy(np.stack([item.pixels for item in batch]))
            start = time.perf_counter()
            predictor.backbone.run(pixels)
            middle = time.perf_counter()
            predictor.interpret(batch, predictor.see(pixels, maps=False), question)
            explaining.append(time.perf_counter() - middle - (middle - start))
            backbone.append(middle - start)
        added, base = (1000 * statistics.median(times) / size for times in (explaining, backbone))
        note = f"{added:.3f} ms on {base:.2f} ms an image, {predictor.backbone.precision}"
        rows.append(
            Row(f"Explaining, added to the backbone, batches of {size}", 100 * added / base, unit="%", note=note)
        )
    torch.set_num_threads(threads)
    return rows


def stock_archive(folder: Path, weights: Path | None) -> Path:
    """The run's ResNet-18, packed as TorchServe's own examples pack one."""
    if weights:
        state = {name: tensor.float() for name, tensor in safetensors.torch.load_file(weights).items()}
    else:
        state = timm.create_model("resnet18.a1_in1k", pretrained=True).state_dict()
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(state, folder / "weights.pth")
    (folder / "network.py").write_text(_NETWORK.format(classes=len(state["fc.bias"])))
    command = [Path(sys.executable).with_name("torch-model-archiver"), "--model-name=stock", "--version=1", "--force"]
    command += ["--model-file=network.py", "--serialized-file=weights.pth", "--handler=image_classifier"]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return folder / "stock.mar"


def _register(server: Server, archive: Path, tuning: Tuning) -> str:
    query = {"url": archive.name, "initial_workers": tuning.workers, "batch_size": tuning.batch, "max_batch_delay": 10}
    reply = httpx.post(
        f"{server.management}/models", params=query | {"synchronous": True}, timeout=180, trust_env=False
    )
    if not reply.is_success:
        raise RuntimeError(f"TorchServe did not load the model: {reply.text}\n{server.log.read_text()[-3000:]}")
    return f"{server.url}/predictions/stock"


def _measure(url: str, jpegs: Sequence[bytes], clients: int, seconds: float, *, form: bool = True) -> Tally:
    asyncio.run(load(url, jpegs, clients, seconds / 3, form=form))  # so that Java has compiled its hot paths
    tally = asyncio.run(load(url, jpegs, clients, seconds, form=form))
    if tally.lost or tally.refused or tally.unconnected:
        raise RuntimeError(f"{url} did not answer every request.")
    return tally
