"""The head's solver, its path and NCC, each beside its peers."""

import math
import shutil
import statistics
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row
from mcbm.run_folder import RunFolder
from mcbm.services.cbm_trainer.head.elastic_net import ConvergenceWarning, elastic_net
from mcbm.services.cbm_trainer.head.ncc import ncc, nec
from mcbm.services.cbm_trainer.head.path import heads_at
from mcbm.services.cbm_trainer.head.problem import Problem
from mcbm.services.cbm_trainer.head.saga import saga

LAM, ALPHA, TAU = 0.005, 0.99, 0.95
CUB = (5400, 280, 200)  # images, concepts, classes
LARGE = (20_000, 2648, 1000)
TARGETS = (5, 10, 15, 20, 25, 30)
GLMNET_STEPS = 20  # glmnet is built for warm starts, and is slower or fails on a lone λ
GLMNET_THRESHOLD = 1e-7  # its default

Result = TypeVar("Result")
Fit = tuple[Tensor, Tensor]  # weight (classes, concepts), bias (classes,)


def run(bench: Bench) -> list[Row]:
    """The first problem is real: the z-normalised concept scores of a paper-recipe run's training images."""
    store, stored = RunFolder(bench.fit(bench.main_set, recipe="paper")).open_run()
    features, layer = store.load(stored.features), store.load(stored.layer)
    rows = features.rows("train")
    scores = (layer.logits(features.matrix.take(store, rows)) - layer.mean) / layer.std
    return [*measure(scores, features.labels[rows]), *measure_path(), *measure_ncc(), *measure_large_ncc()]


def generate(images: int, concepts: int, classes: int, seed: int = 0) -> tuple[Tensor, Tensor]:
    """Z-normalised scores and labels. As in a concept layer, the scores mix a few factors of falling strength."""
    generator = torch.Generator().manual_seed(seed)
    factors = 96
    labels = torch.arange(images) % classes
    latent = torch.randn(classes, factors, generator=generator)[labels]
    latent += 2 * torch.randn(images, factors, generator=generator)
    mixing = torch.randn(factors, concepts, generator=generator) / torch.arange(1, factors + 1)[:, None].sqrt()
    scores = latent @ mixing + 0.7 * torch.randn(images, concepts, generator=generator)
    return (scores - scores.mean(0)) / scores.std(0), labels


def objective(scores: Tensor, labels: Tensor, fit: Fit, lam: float) -> float:
    """The one judge of every solver, in float64."""
    weight, bias = (part.double() for part in fit)
    loss = torch.nn.functional.cross_entropy(scores.double() @ weight.T + bias, labels)
    return float(loss + lam * (ALPHA * weight.abs().sum() + (1 - ALPHA) / 2 * weight.square().sum()))


def measure(scores: Tensor, labels: Tensor) -> list[Row]:
    """One λ from zero. Our tolerance is tightened until our objective is no higher than the peer's."""
    peers = {
        "glm-saga": _timed(lambda: _glm_saga(scores, labels)),
        "scikit-learn saga": _timed(lambda: _scikit_learn(scores, labels)),
    }
    if _has_glmnet():
        seconds, fits = _glmnet(scores, labels, _lams_down_to(scores, labels, LAM))
        peers["R glmnet"] = seconds, fits[-1]

    rows = []
    for peer, (theirs, fit) in peers.items():
        goal = objective(scores, labels, fit, LAM)
        for tolerance in (None, 1e-5, 1e-6, 1e-7):
            ours, head = _timed(partial(elastic_net, scores, labels, LAM, tolerance=tolerance), repeats=7)
            if (reached := objective(scores, labels, (head.weight, head.bias), LAM)) <= goal:
                break
        note = f"objective {reached:.7f} against {goal:.7f}; tolerance {tolerance or 'as by default'}"
        work = f"Head at λ = {LAM}, {_size(*scores.shape, len(head.weight))}"
        rows.append(Row(work, ours, peer, theirs, note=note))
    return rows


def measure_path(size: tuple[int, int, int] = CUB, targets: Sequence[float] = TARGETS) -> list[Row]:
    """Our time includes finding each target's λ on validation data. glmnet is told where to stop, and picks nothing."""
    images, concepts, classes = size
    all_scores, all_labels = generate(images + images // 9, concepts, classes)
    scores, labels = all_scores[:images], all_labels[:images]
    ours, choices = _timed(lambda: heads_at(scores, labels, all_scores[images:], all_labels[images:], targets))
    last = choices[-1].head
    work = f"Path to NCC {max(targets)}, {_size(*size)}"
    reached = objective(scores, labels, (last.weight, last.bias), last.lam)
    note = f"ends at NCC {choices[-1].ncc:.1f}, objective {reached:.7f}"
    if not _has_glmnet():
        return [Row(work, ours, note=f"{note}; R glmnet is not installed")]
    theirs, fits = _glmnet(scores, labels, _lams_down_to(scores, labels, last.lam))
    goal = objective(scores, labels, fits[-1], last.lam)
    return [Row(work, ours, "R glmnet", theirs, note=f"{note} against {goal:.7f}")]


def measure_ncc(size: tuple[int, int, int] = CUB) -> list[Row]:
    """Our time follows the number of non-zero weights, so the sparsest and the densest target are both measured."""
    scores, labels = generate(*size)
    rows = []
    for choice in heads_at(scores, labels, scores[::10], labels[::10], [min(TARGETS), max(TARGETS)]):
        weight = choice.head.weight
        ours, count = _timed(partial(ncc, scores, weight, TAU), repeats=7)
        theirs, expected = _timed(partial(_dense_ncc, scores, weight))
        work = f"NCC of a head with {nec(weight):.0f} weights a class, {_size(*size)}"
        rows.append(Row(work, ours, "A dense sort", theirs, note=f"NCC {count:.6f} against {expected:.6f}"))
    return rows


def measure_large_ncc(size: tuple[int, int, int] = LARGE) -> list[Row]:
    """Random heads, and no peer: a dense sort would take minutes."""
    images, concepts, classes = size
    generator = torch.Generator().manual_seed(0)
    scores, rows = torch.randn(images, concepts, generator=generator), []
    for count in (5, 46, 160):
        used = torch.rand(classes, concepts, generator=generator).topk(count).indices
        weight = torch.zeros(classes, concepts).scatter_(1, used, torch.randn(used.shape, generator=generator))
        seconds, _ = _timed(partial(ncc, scores, weight, TAU))
        rows.append(Row(f"NCC of a head with {count} weights a class, {_size(*size)}", seconds))
    return rows


def _timed(work: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """The median seconds, and the result."""
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = work()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), result


def _size(*axes: int) -> str:
    return " × ".join(f"{axis:,}" for axis in axes)


def _dense_ncc(scores: Tensor, weight: Tensor) -> float:
    total = 0
    for chunk in scores.split(64):
        covered = (chunk[:, None] * weight).abs().sort(descending=True).values.cumsum(-1, dtype=torch.float64)
        whole = covered[..., -1:]
        total += int((covered < TAU * whole).sum() + (whole > 0).sum())
    return total / (len(scores) * len(weight))


def _glm_saga(scores: Tensor, labels: Tensor) -> Fit:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        head = saga(scores, labels, LAM)
    return head.weight, head.bias


def _scikit_learn(scores: Tensor, labels: Tensor) -> Fit:
    model = LogisticRegression(C=1 / (LAM * len(scores)), l1_ratio=ALPHA, solver="saga", max_iter=5000, random_state=0)
    model.fit(scores.numpy(), labels.numpy())
    return torch.from_numpy(model.coef_), torch.from_numpy(model.intercept_)


def _lams_down_to(scores: Tensor, labels: Tensor, lam: float) -> Tensor:
    top = Problem(scores, labels).largest_lam(ALPHA)
    return torch.logspace(math.log10(top), math.log10(lam), GLMNET_STEPS, dtype=torch.float64)


def _has_glmnet() -> bool:
    probe = ["Rscript", "-e", "library(glmnet)"]
    return bool(shutil.which("Rscript")) and subprocess.run(probe, capture_output=True).returncode == 0


def _glmnet(scores: Tensor, labels: Tensor, lams: Tensor) -> tuple[float, list[Fit]]:
    """The seconds inside glmnet, without R's start-up, and the fit at each λ."""
    with tempfile.TemporaryDirectory() as folder:
        for name, values in {"scores": scores, "labels": labels, "lams": lams}.items():
            values.double().numpy().tofile(Path(folder, name))
        arguments = (Path(__file__).with_name("glmnet.R"), folder, *scores.shape, ALPHA, GLMNET_THRESHOLD)
        subprocess.run(["Rscript", *map(str, arguments)], check=True)
        result = torch.from_numpy(np.fromfile(Path(folder, "result")))
    coefficients = result[1:].view(-1, len(lams), scores.shape[1] + 1)
    return float(result[0]), [(fit[:, 1:], fit[:, 0]) for fit in coefficients.unbind(1)]
