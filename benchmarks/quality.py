"""Accuracy and the truth of names: the default recipe beside the paper's, and beside the paper's two rivals."""

import json
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean

from benchmarks.harness.name_truth import name_truth
from benchmarks.harness.rivals import Rival, rivals
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Table
from mcbm.run_folder import RunFolder

SEEDS = (0, 1, 2)
COLUMNS = ("Black box", "Accuracy", "Kept", "Test NCC", "Concepts used", "Macro AUC", "Name truth", "Distinct")
FORMATS = (".1%", ".1%", ".1%", ".2f", ".0f", ".3f", ".3f", ".0f")


def run(bench: Bench) -> Table:
    sets = (
        [("cub50", False), ("cub50", True), ("grocery", False), ("wbcatt", False)]
        if bench.data
        else [("sample", False)]
    )
    lines = []
    for name, vocabulary in sets:
        figures = defaultdict(list)
        for seed in SEEDS:
            for method, values in _measure(bench, name, vocabulary, seed):
                figures[method].append(values)
        for method, runs in figures.items():
            means = [None if None in column else fmean(column) for column in zip(*runs, strict=True)]
            cells = ["" if mean is None else format(mean, form) for mean, form in zip(means, FORMATS, strict=True)]
            each = ", ".join(f"{values[1]:.1%}" for values in runs)
            lines.append([name + (", CUB's phrases" if vocabulary else ""), method, *cells, each])
    return Table(["Photos", "Method", *COLUMNS, "Accuracy by seed"], lines)


def _measure(bench: Bench, name: str, vocabulary: bool, seed: int) -> Iterator[tuple[str, list[float | None]]]:
    settings = {"vocabulary": bench.source(name) / "vocabulary.txt"} if vocabulary else {}
    for recipe in ("default", "paper"):
        folder = RunFolder(bench.fit(name, recipe=recipe, seed=seed, baselines=False, **settings))
        store, stored = folder.open_run()
        metrics, model = json.loads((folder.path / "metrics.json").read_bytes()), folder.model(folder.current())
        features, used = store.load(stored.features), model.head_weight.any(0)
        test = features.rows("test")
        scores = model.scores(model.logits(features.matrix.take(store, test)))[:, used]
        names = [card.name for card, kept in zip(model.concepts, used, strict=True) if kept]
        ours = Rival(metrics["model"]["accuracy"], metrics["model"]["ncc"], names, scores)
        methods = {f"mcbm, {recipe} recipe": ours} | (rivals(stored, store) if recipe == "paper" else {})
        for method, result in methods.items():
            truth = (None, None)
            if vocabulary:
                truth = name_truth(
                    result.scores, features.labels[test], result.names, features.classes, bench.source(name)
                )
            black_box = metrics["black_box"]["accuracy"]
            auc = metrics["model"]["concept_macro_auc"] if result is ours else None
            yield (
                method,
                [black_box, result.accuracy, result.accuracy / black_box, result.ncc, len(result.names), auc, *truth],
            )
