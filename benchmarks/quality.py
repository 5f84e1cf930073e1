"""Accuracy and the truth of what is shown: the default recipe beside the paper's, and beside the paper's two rivals."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from benchmarks.harness.rivals import Rivals
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Table
from benchmarks.harness.truth import People, shown_truth
from mcbm.artifacts.model import ConceptLayer, Outcome
from mcbm.context import Context
from mcbm.run_folder import RunFolder
from mcbm.services.inference.predictor import Predictor
from mcbm.services.orchestrator.pipeline import random_names
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.run import RunSettings
from mcbm.store import Ref
from mcbm.tasks import MeasureBaseline, TrainHead

SEEDS = (0, 1, 2)
SETS = (("cub50", True), ("cub50", False), ("grocery", False), ("wbcatt", False))
COLUMNS = {
    "accuracy": ("Accuracy", ".1%"),
    "kept": ("Kept", ".1%"),
    "ncc": ("NCC", ".2f"),
    "nec": ("NEC", ".1f"),
    "predicted_ncc": ("Length", ".2f"),
    "named_share": ("Named", ".2f"),
    "yes_no_accuracy": ("Yes or no", ".1%"),
    "random": ("Random names", ".1%"),
    "claims": ("Claims", ".3f"),
    "beyond": ("Less elsewhere", ".3f"),
    "pointing": ("Pointing", ".3f"),
    "per photo": ("Per photo", ".2f"),
    "phrases": ("Phrases", ".0f"),
    "covering": ("Covering", ".1f"),
    "doubted": ("Doubted", ".3f"),
    "undoubted": ("Undoubted", ".3f"),
}

Figures = dict[str, float | None]


def run(bench: Bench) -> Table:
    lines = []
    for name, vocabulary in SETS if bench.data else [("sample", False)]:
        measured = defaultdict(list)
        for seed in SEEDS:
            for method, figures in measure(bench, name, vocabulary, seed):
                measured[method].append(figures)
                sys.stderr.write(f"{name}, vocabulary {vocabulary}, seed {seed}, {method}: {_cells([figures])}\n")
        title = name + (", CUB's phrases" if vocabulary else "")
        for method, runs in measured.items():
            lines.append([title, method, *_cells(runs), ", ".join(f"{figures['accuracy']:.1%}" for figures in runs)])
    return Table(["Photos", "Method", *(title for title, _ in COLUMNS.values()), "Accuracy by seed"], lines)


def measure(bench: Bench, name: str, vocabulary: bool, seed: int) -> Iterator[tuple[str, Figures]]:
    given = {"vocabulary": bench.source(name) / "vocabulary.txt"} if vocabulary else {}
    people = People(bench.source(name)) if vocabulary else None

    def figures(ref: Ref[Outcome], random: float | None) -> Figures:
        outcome = store.load(ref)
        own = {key: outcome.metrics["model"].get(key) for key in COLUMNS}
        kept = own["accuracy"] / outcome.metrics["black_box"]["accuracy"]
        truth = shown_truth(Predictor(store.load(outcome.model), name), people) if people else {}
        return own | {"kept": kept, "random": random} | truth

    for recipe in ("paper", "default"):
        folder = bench.fit(name, recipe=recipe, seed=seed, baselines=False, head={"curve": []}, **given)
        store, stored = RunFolder(folder).open_run()
        settings, runner = RunSettings.model_validate(stored.settings), Embedded(Context(store))
        common = {"ncc": settings.ncc, "settings": settings.head, "seed": seed}
        random = None
        if layer := random_names(stored, stored.layer, settings, runner):
            task = MeasureBaseline(features=stored.features, layer=layer, randomise=False, **common)
            random = store.load(runner.run(task)).values["accuracy"]
        yield f"mcbm, {recipe} recipe", figures(stored.outcome, random)

    rivals = Rivals(stored, store)

    def with_head(layer: ConceptLayer) -> Ref[Outcome]:
        precision = runner.precision(settings)
        return runner.run(TrainHead(features=rivals.features, layer=store.save(layer), precision=precision, **common))

    def metric(ref: Ref[Outcome], key: str) -> float:
        return store.load(ref).metrics["model"][key]

    projected = with_head(rivals.label_free())
    drawn = with_head(rivals.label_free(drawn=int(metric(projected, "concepts_used"))))
    yield "LF-CBM's way", figures(projected, metric(drawn, "accuracy"))
    units = with_head(rivals.discover_then_name())
    yield "DN-CBM's way", figures(units, metric(units, "accuracy"))  # its names have no bearing on its scores


def _cells(runs: list[Figures]) -> list[str]:
    columns = ([figures[key] for figures in runs] for key in COLUMNS)
    forms = (form for _, form in COLUMNS.values())
    return ["" if None in column else format(fmean(column), form) for column, form in zip(columns, forms, strict=True)]
