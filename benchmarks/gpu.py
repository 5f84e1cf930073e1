"""What a GPU should reach: the backbone at 3x the plain loop, autoencoder steps at half the card's bfloat16 matrix
rate, and the whole head path at ImageNet's size in 10 minutes. The last needs about 17 GB of the GPU's memory.
"""

import itertools
import time
from collections.abc import Callable, Iterator

import timm
import torch
from torch import Tensor
from torch.nn.functional import normalize

from benchmarks import stages
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row, Table
from mcbm.models.backbone.runtime import Backbone
from mcbm.numerics.device import best_device, best_precision
from mcbm.progress import Silent
from mcbm.services.activation_extractor.models import load_classifier
from mcbm.services.cbm_trainer.head.choosing import _MOST_BLENDS, VALIDATION
from mcbm.services.cbm_trainer.head.distillation import distilled_heads
from mcbm.services.cbm_trainer.head.path import heads_at
from mcbm.services.sae_trainer.training import train_sae
from mcbm.settings.run import HeadSettings

_PRODUCTS = 5  # in a step: two forwards and three backwards, each of batch × width × units
_TYPICAL, _STRENGTH, _FACTORS = 40, 4.0, 64  # a class's concepts; their norm in noise units; what concepts share


def run(bench: Bench) -> list[Row] | Table:
    device = best_device()
    if device.type != "cuda":
        return Table(["Work", "Note"], [["The GPU figures", "Not measured: this machine has no GPU"]])
    stages.run(bench)  # the first run loads the GPU's libraries
    return [*stages.run(bench), backbone(device), autoencoder(device), *heads(device)]


def _now(device: torch.device) -> float:
    """Once the device has finished what it was given."""
    torch.zeros(1, device=device).item()
    return time.perf_counter()


def _seconds(work: Callable[[], object], repeats: int, device: torch.device) -> float:
    work()
    start = _now(device)
    for _ in range(repeats):
        work()
    return (_now(device) - start) / repeats


@torch.inference_mode()
def _plain_loop(model: torch.nn.Module, images: Tensor, device: torch.device) -> Tensor:
    return torch.cat([model(batch.to(device)).cpu() for batch in images.split(64)])


def backbone(device: torch.device, name: str = "resnet50", images: int = 64, repeats: int = 50) -> Row:
    """Without decoding, which is the CPU's work. `images` come at once, as they do in extraction."""
    model = timm.create_model(name, num_classes=0).eval()
    classifier = load_classifier(model)
    pixels = torch.randint(256, (images, *classifier.spec.preprocess.size, 3), dtype=torch.uint8)
    floats, model = (pixels / 255).permute(0, 3, 1, 2).contiguous(), model.to(device)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=True):  # PyTorch's defaults
        theirs = _seconds(lambda: _plain_loop(model, floats, device), repeats, device)
    runtime = Backbone(classifier.spec, classifier.blob, device, best_precision(device))
    ours = _seconds(lambda: runtime.run(pixels), repeats, device)
    work, note = f"`{name}` on decoded images", f"ours in {runtime.precision}; the target is 3x"
    return Row(work, images / ours, "plain float32 loop", images / theirs, "images/s", note)


def autoencoder(
    device: torch.device, width: int = 2048, units: int = 8192, batch: int = 2048, steps: int = 2000
) -> Row:
    """Whole steps, optimiser included, over the second half of a run. The first half has one-off work."""
    square = torch.randn(units, units, device=device, dtype=torch.bfloat16)
    card = 2 * units**3 / _seconds(lambda: square @ square, max(1, steps // 10), device)
    sample, times = torch.randn(4 * batch, width, device=device), []

    def batches() -> Iterator[Tensor]:
        for step, features in enumerate(itertools.cycle(sample.split(batch))):
            if step in (steps // 2, steps - 1):
                times.append(_now(device))
            yield features

    train_sae(
        batches(),
        sample,
        units=units,
        active_units=min(32, units / 4),
        steps=steps,
        epochs=1,
        dtype=torch.bfloat16,
        generator=torch.Generator().manual_seed(0),
        progress=Silent(),
    )
    ours = _PRODUCTS * 2 * batch * width * units * (steps - 1 - steps // 2) / (times[1] - times[0])
    work = f"Autoencoder steps, {width:,} features × {units:,} units, {batch:,} images each"
    return Row(work, ours / 1e12, "one large bfloat16 product", card / 1e12, "TFLOP/s", "the target is 0.5x")


def heads(
    device: torch.device,
    images: int = 1_281_167,
    concepts: int = 2648,
    classes: int = 1000,
    settings: HeadSettings = HeadSettings(),  # noqa: B008 (it is frozen)
) -> list[Row]:
    """Each solver's heads at every NCC of the curve."""
    held_out = min(VALIDATION, images // 10)
    scores, labels, weight = _scores(images + held_out, concepts, classes, device)
    train, validation = (scores[held_out:], labels[held_out:]), (scores[:held_out], labels[:held_out])
    blends = train[0][:_MOST_BLENDS]  # it learns from no more, however many images there are
    teacher = (blends @ weight.T).log_softmax(1).clamp_(min=-30).exp_()
    common = {"tau": settings.tau, "max_iterations": settings.iterations, "progress": Silent()}
    solvers = {
        "distilled": (len(blends), lambda: distilled_heads(blends, teacher, *validation, settings.curve, **common)),
        "elastic net": (images, lambda: heads_at(*train, *validation, settings.curve, classes=classes, **common)),
    }
    rows = []
    for name, (count, solve) in solvers.items():
        start, last = _now(device), solve()[-1]
        note = f"{last.accuracy:.0%} right at NCC {last.ncc:.1f}; the target is 600 s"
        rows.append(Row(f"Head path, {name}, {count:,} × {concepts:,} × {classes:,}", _now(device) - start, note=note))
    return rows


def _scores(images: int, concepts: int, classes: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """Correlated scores (images, concepts), their labels, and the weight (classes, concepts) of a black box."""
    torch.manual_seed(0)
    typical = torch.rand(classes, concepts).topk(min(_TYPICAL, concepts)).indices
    weight = torch.zeros(classes, concepts).scatter_(1, typical, torch.rand(typical.shape))
    weight = (_STRENGTH * normalize(weight, dim=1)).to(device)
    loadings = normalize(torch.randn(_FACTORS, concepts, device=device), dim=0)
    labels, scores = torch.randint(classes, (images,), device=device), torch.empty(images, concepts, device=device)
    for part, own in zip(scores.split(16_384), labels.split(16_384), strict=True):
        part.normal_(std=0.8).add_(weight[own])
        part.addmm_(torch.randn(len(part), _FACTORS, device=device), loadings, alpha=0.6)
    return scores, labels, weight
