"""Our backbone runtime beside the others that are installed: `pip install onnx onnxscript onnxruntime openvino`."""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import numpy as np
import timm
import torch
from torch import Tensor, nn

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Table
from mcbm.images.decode import decode
from mcbm.models.backbone.runtime import Backbone
from mcbm.numerics.device import DTYPES, best_precision
from mcbm.services.activation_extractor.models.classifier import load_classifier
from mcbm.settings.run import DEFAULT_MODEL

IMAGES = 256
BATCHES = (1, 8)

Forward = Callable[[Tensor], Tensor]  # normalised images (batch, 3, height, width) to features (batch, width)


def run(bench: Bench) -> Table:
    found = sorted(bench.source(bench.main_set).glob("test/*/*.jpg"))
    return measure(found[:: max(1, len(found) // IMAGES)][:IMAGES])


def measure(paths: list[Path], clock: Callable[[], float] = time.perf_counter) -> Table:
    """On the CPU, from decoded pixels. Each runtime gets its better batch size; preparing includes the first call."""
    classifier, module = load_classifier(DEFAULT_MODEL), timm.create_model(DEFAULT_MODEL.removeprefix("timm/"), True)
    head, preprocess = module.eval().get_classifier(), classifier.spec.preprocess
    module.reset_classifier(0)
    pixels = torch.from_numpy(np.stack([preprocess.pixels(decode(path.read_bytes())) for path in paths]))
    images = ((pixels / 255 - torch.tensor(preprocess.mean)) / torch.tensor(preprocess.std)).permute(0, 3, 1, 2)

    def ours(precision: str) -> Forward:
        backbone = Backbone(classifier.spec, classifier.blob, "cpu", precision)
        return lambda batch: backbone.run(batch).features

    precisions = list(dict.fromkeys(["float32", best_precision(torch.device("cpu"))]))
    lines, expected = [], None
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        runtimes = [
            *((name, build, images) for name, build in _others(module, images, precisions, Path(folder))),
            *(
                (f"mcbm, {precision}", lambda _, precision=precision: ours(precision), pixels)
                for precision in precisions
            ),
        ]
        for name, build, inputs in runtimes:
            trials = []
            for size in BATCHES:
                batches, began = inputs[: len(inputs) // max(BATCHES) * max(BATCHES)].split(size), clock()
                (forward := build(size))(batches[0])
                ready = clock()
                labels = head(torch.cat([forward(batch).float() for batch in batches])).argmax(1)
                trials.append((len(labels) / (clock() - ready), size, ready - began, labels))
            rate, size, _, labels = max(trials, key=lambda trial: trial[0])
            seconds = trials[0][2]  # the later ones find caches warm
            expected = labels if expected is None else expected
            agreement = (labels == expected).float().mean()
            lines.append([name, f"{rate:.0f}", str(size), f"{seconds:.2g} s", f"{agreement:.1%}"])
    return Table(["ResNet-18 on", "Images/s", "Batch", "Preparing", "Top-1 agrees with the first"], lines)


def _others(
    module: nn.Module, images: Tensor, precisions: list[str], folder: Path
) -> Iterator[tuple[str, Callable[[int], Forward]]]:
    """Each runtime's name, and what prepares it for a batch size. Exporting, which `fit` could do, is not timed."""
    threads, path = torch.get_num_threads(), folder / "backbone.onnx"
    yield "Eager torch, float32", lambda _: module

    def compiled(_size: int) -> Forward:
        forward = torch.compile(module, dynamic=False, options={"freezing": True})
        return torch.autocast("cpu", DTYPES[precisions[-1]], enabled=precisions[-1] != "float32")(forward)

    if which("g++"):
        yield f"`torch.compile`, {precisions[-1]}", compiled
    if not find_spec("onnxscript"):
        return
    # By default, both report their use to their makers. OpenVINO falls back to a stub if that import fails.
    os.environ["ORT_DISABLE_TELEMETRY"], sys.modules["openvino_telemetry"] = "1", None
    torch.onnx.export(module, (images[:2].contiguous(),), path, dynamic_shapes=[{0: "batch"}], verbose=False)

    def onnx_runtime(_size: int) -> Forward:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        name = session.get_inputs()[0].name
        return lambda batch: torch.from_numpy(session.run(None, {name: batch.contiguous().numpy()})[0])

    def open_vino(size: int, precision: str) -> Forward:
        import openvino

        model = (core := openvino.Core()).read_model(path)
        model.reshape([size, *images.shape[1:]])
        hint = {"float32": "f32", "bfloat16": "bf16"}[precision]
        ready = core.compile_model(model, "CPU", {"INFERENCE_PRECISION_HINT": hint, "INFERENCE_NUM_THREADS": threads})
        return lambda batch: torch.from_numpy(ready(batch.contiguous().numpy())[0])

    if find_spec("onnxruntime"):
        yield "ONNX Runtime, float32", onnx_runtime
    for precision in precisions if find_spec("openvino") else ():
        yield f"OpenVINO, {precision}", lambda size, precision=precision: open_vino(size, precision)
