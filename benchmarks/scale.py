"""The stages on pooled features at ImageNet's width, on two numbers of images. Each runs alone in a new process."""

import re
import shutil
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from benchmarks.harness.scale_data import Width, World, generate
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Table
from mcbm.artifacts.run import Labelled, Run
from mcbm.context import Context
from mcbm.run_folder import RunFolder
from mcbm.services.activation_extractor.probe import fit_probe
from mcbm.services.cbm_trainer.evaluation import scored
from mcbm.services.cbm_trainer.head.elastic_net import ConvergenceWarning, minimise
from mcbm.services.cbm_trainer.head.problem import Problem
from mcbm.services.orchestrator.pipeline import label_by_name
from mcbm.services.orchestrator.publishing import publish
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.run import RunSettings
from mcbm.store import FolderBlobs, Store
from mcbm.tasks import ChooseImages, LabelLocally, NameLocally, TrainHead, TrainLayer, TrainSae

SIZES = (20_000, 200_000)
ITERATIONS = 20
SETTINGS = RunSettings.model_validate(
    {
        "sae": {"units_per_feature": 4, "active_units": 32, "epochs": 1, "min_steps": 1},
        "annotator": {"random_labels": 3000},
        "layer": {"iterations": ITERATIONS},
        "head": {"iterations": ITERATIONS},
    }
)


class Stages:
    """Each stage says what it made. Those before it have left their results in `made`."""

    def __init__(self, folder: Path, world: World, made: dict[str, Any]) -> None:
        self.folder, self.world, self.made = folder, world, made
        self.store = Store(FolderBlobs(folder / "store"))
        self.context = Context(self.store)
        self.runner = Embedded(self.context)
        self.common = {"features": world.features, "seed": 0}

    def probe(self) -> str:
        features = self.store.load(self.world.features)
        train, validation = (
            (
                features.matrix.take(self.store, rows).to(self.context.device),
                features.labels[rows].to(self.context.device),
            )
            for rows in (features.rows("train"), features.rows("validation"))
        )
        probe = fit_probe(*train, *validation, len(features.classes), decays=[0.01], iterations=ITERATIONS)
        right = (validation[0] @ probe.weight.T + probe.bias).argmax(1) == validation[1]
        return f"{right.float().mean():.0%} right"

    def autoencoder(self) -> str:
        task = TrainSae(settings=SETTINGS.sae, precision=self.runner.precision(SETTINGS), **self.common)
        return f"{self.store.load(self.runner.run(task)).health.units_trained:,} units"

    def naming(self) -> str:
        local = self.world.local._asdict()
        task = NameLocally(dictionary=self.world.dictionary, settings=SETTINGS.namer, **local, **self.common)
        self.made["concepts"] = self.runner.run(task)
        return f"{len(self.store.load(self.made['concepts']).concepts):,} concepts"

    def choosing_images(self) -> str:
        task = ChooseImages(concepts=self.made["concepts"], settings=SETTINGS.annotator, **self.common)
        self.made["questions"] = self.store.load(self.runner.run(task)).shards
        return f"{len(self.made['questions']):,} shards"

    def labelling(self) -> str:
        concepts, embeddings = self.made["concepts"], self.world.local.embeddings
        labels = self.runner.map(
            [
                LabelLocally(questions=shard, concepts=concepts, embeddings=embeddings)
                for shard in self.made["questions"]
            ]
        )
        self.made["labelled"] = Labelled(
            settings=SETTINGS.model_dump(mode="json"),
            dataset=self.world.dataset,
            features=self.world.features,
            embeddings=embeddings,
            concepts=concepts,
            labels=labels,
        )
        self.made["audits"] = label_by_name(self.world.features, concepts, self.world.local, self.runner)
        return f"{sum(len(self.store.load(shard).rows) for shard in labels) / 1e6:.1f} million labels"

    def concept_layer(self) -> str:
        inputs = {name: getattr(self.made["labelled"], name) for name in ("features", "concepts", "labels")}
        self.made["layer"] = self.runner.run(TrainLayer(audits=self.made["audits"], settings=SETTINGS.layer, **inputs))
        return f"{len(self.store.load(self.made['layer']).concepts):,} kept"

    def distilled_heads(self) -> str:
        task = TrainHead(layer=self.made["layer"], ncc=5, precision="float32", settings=SETTINGS.head, **self.common)
        self.made["outcome"] = self.runner.run(task)
        metrics = self.store.load(self.made["outcome"]).metrics
        return f"{metrics['model']['accuracy']:.0%} right, the black box {metrics['black_box']['accuracy']:.0%}"

    def elastic_net(self) -> str:
        features, layer = self.store.load(self.world.features), self.store.load(self.made["layer"])
        problem = Problem(*scored(features, layer, features.rows("train"), self.context), len(features.classes))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            head = minimise(problem, 0.1 * problem.largest_lam(0.99), tolerance=0, max_iterations=ITERATIONS)
        return f"{head.iterations} iterations"

    def report(self) -> str:
        run = Run(**dict(self.made["labelled"]), layer=self.made["layer"], outcome=self.made["outcome"], baselines={})
        publish(self.store.save(run), self.store, RunFolder(self.folder))
        return f"{(self.folder / 'report.html').stat().st_size / 1e6:.1f} MB"


NAMES = [name for name, value in vars(Stages).items() if callable(value) and not name.startswith("_")]


def run(bench: Bench) -> Table:
    small, large = (measure(bench.work / "scale", images, Width()) for images in SIZES)
    header = ["Stage", *(f"{images:,} images" for images in SIZES), "Growth", "Memory", "Memory", "Made"]
    lines = [
        [
            name.replace("_", " ").capitalize(),
            *(f"{seconds:.1f} s" for seconds in (first[0], second[0])),
            f"{second[0] / first[0]:.1f}x",
            *(f"{peak / 1e9:.1f} GB" for peak in (first[1], second[1])),
            f"{first[2]}; {second[2]}",
        ]
        for name, first, second in zip(NAMES, small, large, strict=True)
    ]
    return Table(header, lines)


def measure(folder: Path, images: int, width: Width) -> list[tuple[float, int, str]]:
    """Seconds, peak bytes and a note for each stage. `folder` is emptied before and after."""
    shutil.rmtree(folder, ignore_errors=True)
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        world = pool.submit(_generate, folder, images, width).result()
        results, made = [], {}
        for name in NAMES:
            result, made = pool.submit(_timed, name, folder, world, made).result()
            results.append(result)
            sys.stderr.write(f"{images:,} images, {name}: {result[0]:.1f} s, {result[1] / 1e9:.1f} GB, {result[2]}\n")
    shutil.rmtree(folder)
    return results


def _generate(folder: Path, images: int, width: Width) -> World:
    return generate(images, width, Store(FolderBlobs(folder / "store")))


def _timed(name: str, folder: Path, world: World, made: dict[str, Any]) -> tuple[tuple[float, int, str], Any]:
    stage, start = getattr(Stages(folder, world, made), name), time.perf_counter()
    note = stage()
    # getrusage would count the peak of the parent process too.
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))[0])
    return (time.perf_counter() - start, peak, note), made
