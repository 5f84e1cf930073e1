"""The closing summary of a run: the concept model beside the black box."""

import shlex
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Column, Table

from mcbm.services.cli.spending import usage_lines
from mcbm.services.cli.terminal import plain


def print_summary(metrics: dict[str, Any], run: Path) -> None:
    black_box, model = metrics["black_box"], metrics["model"]
    numbers = (Column(title, justify="right") for title in ("Accuracy", "Balanced", "Length", "NCC", "NEC"))
    table = Table(f"On {metrics['images']['test']:,} test images", *numbers, box=box.SIMPLE_HEAD)
    source = "linear probe" if black_box["source"] == "probe" else "the model's own head"
    table.add_row(f"Black box ({source})", f"{black_box['accuracy']:.1%}", f"{black_box['balanced_accuracy']:.1%}")
    for point in metrics["curve"]:
        saved = point["target_ncc"] == model["target_ncc"]
        table.add_row(
            f"Concept model, target {point['target_ncc']:g}" + (" (saved)" if saved else ""),
            f"{point['accuracy']:.1%}",
            f"{point['balanced_accuracy']:.1%}",
            *_sparsity(model if saved else point),
            style="bold" if saved else "dim",
        )
    for name, figures in metrics["baselines"].items():
        cells = f"{figures['accuracy']:.1%}", "", *_sparsity(figures)
        table.add_row(f"Baseline: {name.replace('_', ' ')}", *cells, style="dim")
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(table)
    for sentence in [*metrics["verdict"]["sentences"], *usage_lines(metrics.get("llm"))]:
        console.print(plain(sentence), soft_wrap=True)
    console.print(
        plain(f"Next: open {run / 'report.html'}, or run mcbm explain {shlex.quote(str(run))} IMAGE"), soft_wrap=True
    )


def _sparsity(figures: dict[str, Any]) -> tuple[str, str, str]:
    """Release 0.1.0 measured the length only for the saved head."""
    length = f"{figures['predicted_ncc']:.2f}" if "predicted_ncc" in figures else ""
    return length, f"{figures['ncc']:.2f}", f"{figures['nec']:.1f}"
