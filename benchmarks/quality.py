"""Accuracy and the truth of what is shown: the default recipe beside the paper's, and beside the paper's two rivals."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from statistics import fmean

from benchmarks.harness.rivals import Rivals
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Table
from benchmarks.harness.truth import People, shown_truth
from mcbm.artifacts.model import Outcome
from mcbm.artifacts.run import Run
from mcbm.context import Context
from mcbm.run_folder import RunFolder
from mcbm.services.inference.predictor import Predictor
from mcbm.services.orchestrator.pipeline import random_names
from mcbm.services.orchestrator.runners.embedded import Embedded
from mcbm.settings.run import RunSettings
from mcbm.store import FolderBlobs, Store
from mcbm.tasks import MeasureBaseline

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
            for method, measure in Case(bench, name, vocabulary, seed).methods().items():
                measured[method].append(measure())
        title = name + (", CUB's phrases" if vocabulary else "")
        for method, runs in measured.items():
            lines.append([title, method, *_cells(runs), ", ".join(f"{figures['accuracy']:.1%}" for figures in runs)])
    return Table(["Photos", "Method", *(title for title, _ in COLUMNS.values()), "Accuracy by seed"], lines)


class Case:
    """One photo set and one seed."""

    def __init__(self, bench: Bench, name: str, vocabulary: bool, seed: int) -> None:
        self._bench, self._name, self._seed = bench, name, seed
        self._given = {"vocabulary": bench.source(name) / "vocabulary.txt"} if vocabulary else {}
        self._people = People(bench.source(name)) if vocabulary else None
        self._store = Store(FolderBlobs(bench.store))
        self._runner = Embedded(Context(self._store))

    def methods(self) -> dict[str, Callable[[], Figures]]:
        return {
            "mcbm, default recipe": partial(self._recipe, "default"),
            "mcbm, paper recipe": partial(self._recipe, "paper"),
            "LF-CBM's way": self._label_free,
            "DN-CBM's way": self._discover_then_name,
        }

    def _recipe(self, recipe: str) -> Figures:
        stored, random = self._fit(recipe), None
        settings = RunSettings.model_validate(stored.settings)
        if layer := random_names(stored, stored.layer, settings, self._runner):
            head = {"ncc": settings.ncc, "settings": settings.head, "seed": self._seed}
            task = MeasureBaseline(features=stored.features, layer=layer, randomise=False, **head)
            random = self._store.load(self._runner.run(task)).values["accuracy"]
        return self._figures(self._store.load(stored.outcome)) | {"random": random}

    def _label_free(self) -> Figures:
        rivals = Rivals(self._fit("default"), self._store)
        projected = rivals.with_head(rivals.label_free())
        drawn = rivals.with_head(rivals.label_free(drawn=projected.metrics["model"]["concepts_used"]))
        return self._figures(projected) | {"random": drawn.metrics["model"]["accuracy"]}

    def _discover_then_name(self) -> Figures:
        rivals = Rivals(self._fit("default"), self._store)
        figures = self._figures(rivals.with_head(rivals.discover_then_name()))
        return figures | {"random": figures["accuracy"]}  # its names have no bearing on its scores

    def _fit(self, recipe: str) -> Run:
        settings = {"recipe": recipe, "seed": self._seed, "baselines": False, "head": {"curve": []}}
        return RunFolder(self._bench.fit(self._name, **settings, **self._given)).open_run()[1]

    def _figures(self, outcome: Outcome) -> Figures:
        own = {key: outcome.metrics["model"].get(key) for key in COLUMNS}
        own["kept"] = own["accuracy"] / outcome.metrics["black_box"]["accuracy"]
        if self._people:
            own |= shown_truth(Predictor(self._store.load(outcome.model), self._name), self._people)
        return own


def _cells(runs: list[Figures]) -> list[str]:
    columns = ([figures[key] for figures in runs] for key in COLUMNS)
    forms = (form for _, form in COLUMNS.values())
    return ["" if None in column else format(fmean(column), form) for column, form in zip(columns, forms, strict=True)]
