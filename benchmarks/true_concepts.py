"""On wbcatt: what true concept labels do for accuracy, and whether correcting concepts helps a prediction."""

import random
import shutil
from pathlib import Path
from statistics import fmean

import torch

import mcbm
from benchmarks.harness.setup import Bench
from benchmarks.harness.table import Row
from mcbm.errors import McbmError
from mcbm.progress import Silent
from mcbm.run_folder import RunFolder
from mcbm.services.review.tables import read_attributes
from mcbm.splits import Split

SEEDS = (0, 1, 2)
CORRECTIONS = (0, 1, 2, 4, None)  # at most, per image; None for all


def run(bench: Bench) -> list[Row]:
    if bench.data is None:
        return []
    table = bench.source("wbcatt")
    return rows([measure(bench.fit("wbcatt", **({"seed": seed} if seed else {})), table, seed) for seed in SEEDS])


def measure(fitted: Path, table: Path, seed: int) -> dict[str, float]:
    edited = fitted.with_name(f"{fitted.name}-true")  # beside it, since a run finds its store by a relative path
    shutil.rmtree(edited, ignore_errors=True)
    shutil.copytree(fitted, edited)
    change = mcbm.review(edited, progress=Silent()).add(table)
    store, version = RunFolder(edited).open_run()
    black_box = store.load(version.outcome).metrics["black_box"]["accuracy"]
    figures = {"black box": black_box}
    for name, standing in (("without", change.before), ("with", change.after)):
        figures |= {name: standing.test_accuracy, f"{name} kept": standing.test_accuracy / black_box}
        figures |= {f"{name} ncc": standing.ncc, f"{name} used": standing.concepts}
    return figures | {f"corrected {most}": value for most, value in corrected(edited, table, "test", seed).items()}


def corrected(folder: Path, table: Path, split: Split, seed: int) -> dict[int | None, float]:
    """Accuracy as concepts that the model gets wrong are set to the truth, in random order and blind to the class.

    These are the steps of `Predictor.explain(image, set=...)`, with the backbone run once for each image.
    """
    model, (store, version) = mcbm.load(folder), RunFolder(folder).open_run()
    features = store.load(version.features)
    attributes = read_attributes(table, (), features)
    places = {row: place for place, row in enumerate(attributes.rows.tolist())}
    truth = {name: labels.tolist() for column in attributes.columns.values() for name, labels in column.items()}
    used = [name for name, weights in zip(model.concepts, model.model.head_weight.T, strict=True) if weights.any()]
    names, order = features.photos["name"].to_pylist(), random.Random(seed)
    right: dict[int | None, list[bool]] = {most: [] for most in CORRECTIONS}
    for batch in features.rows(split).split(32):
        inputs = []
        for row in batch.tolist():
            if isinstance(item := model.read(table.parent / names[row]), McbmError):
                raise item
            inputs.append(item)
        for row, item in zip(batch.tolist(), inputs, strict=True):
            seen = model.see(torch.from_numpy(item.pixels[None]), maps=False)
            found = model.interpret([item], seen, model.question(scores=True))[0].present or []
            known = {name: truth[name][places[row]] for name in used if name in truth}
            wrong = [(name, bool(value)) for name, value in known.items() if value == (name not in found)]
            order.shuffle(wrong)
            for most, outcomes in right.items():
                (explanation,) = model.interpret([item], seen, model.question(set=dict(wrong[:most])))
                outcomes.append(explanation.predictions[0].label == features.classes[features.labels[row]])
    return {most: fmean(outcomes) for most, outcomes in right.items()}


def rows(seeds: list[dict[str, float]]) -> list[Row]:
    mean = {name: fmean(figures[name] for figures in seeds) for name in seeds[0]}

    def each(name: str) -> str:
        return "by seed " + ", ".join(f"{figures[name]:.1%}" for figures in seeds)

    table = [
        Row(
            f"wbcatt {name} true attributes: the black box's accuracy kept",
            100 * mean[f"{name} kept"],
            unit="%",
            note=f"{each(f'{name} kept')}; {mean[name]:.1%} against {mean['black box']:.1%} at test NCC "
            f"{mean[f'{name} ncc']:.2f}; {mean[f'{name} used']:.0f} concepts",
        )
        for name in ("without", "with")
    ]
    for most in CORRECTIONS:
        amount = "all" if most is None else f"up to {most}" if most else "no"
        name = f"corrected {most}"
        table.append(
            Row(f"Accuracy with {amount} wrong concepts corrected", 100 * mean[name], unit="%", note=each(name))
        )
    return table
