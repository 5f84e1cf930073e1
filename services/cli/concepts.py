"""mcbm concepts"""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer, echo

from mcbm.errors import InputError
from mcbm.services.cli.options import AsJson, RunPath
from mcbm.services.cli.terminal import plain

if TYPE_CHECKING:
    from mcbm.services.review.api import Review
    from mcbm.services.review.results import Change, Entry, Result

app = Typer(help="Review a run's concepts. Each edit makes a new version, and can be undone.", no_args_is_help=True)

_MOST_LISTED = 12

Concepts = Annotated[list[str] | None, Argument(metavar="[CONCEPT]...", help="Names, as `list` shows them.")]
SameMeaning = Annotated[
    bool, Option("--same-meaning", help="The new name only rewords the old, so a person's labels still confirm it.")
]


@app.command("list")
def list_concepts(
    run: RunPath,
    dropped: Annotated[bool, Option("--dropped", help="Also list dropped concepts, and why.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the concepts with their places, evidence, use and doubts."""
    with _review(run) as review:
        entries = review.list(dropped)
    if as_json:
        return _print_json(entries)
    kept = [entry for entry in entries if entry.dropped is None]
    doubts = list(dict.fromkeys(doubt for entry in kept for doubt in entry.doubts))
    cells = [_cells(entry, doubts) for entry in kept]
    header = [title for title in cells[0] if title == "Doubts" or any(row[title] for row in cells)]
    lines = _table([header, *([row[title] for title in header] for row in cells)])
    lines += ["", "Classes: how many use it. AUC, AP and AUC within classes are against the judge, on test images."]
    if "Support" in header:
        lines.append("Support: how often its phrase, or the guess, is seen on the images where it is found.")
    if "Guess" in header:
        lines.append("Guess: a phrase that could not be supported. Explanations do not claim it.")
    lines += [f"Doubt {number}: {doubt}." for number, doubt in enumerate(doubts, start=1)]
    lines += [f"Dropped {entry.name!r}: {entry.dropped}." for entry in entries if entry.dropped]
    return _print(lines)


@app.command()
def rename(
    run: RunPath,
    concept: Annotated[str, Argument(metavar="CONCEPT")],
    name: Annotated[str, Argument(metavar="NAME")],
    same_meaning: SameMeaning = False,
    as_json: AsJson = False,
) -> None:
    """Rename a concept or name an unnamed one, if it passes its checks under the new name."""
    with _review(run) as review:
        change = review.rename(concept, name, same_meaning=same_meaning)
    _report(change, as_json)


@app.command()
def merge(
    run: RunPath,
    concepts: Concepts = None,
    name: Annotated[str | None, Option(metavar="TEXT", help="Checked as a rename is.  [default: A or B]")] = None,
    same_meaning: SameMeaning = False,
    as_json: AsJson = False,
) -> None:
    """Replace phrases with one that is present where any of them is."""
    with _review(run) as review:
        change = review.merge(*concepts or (), name=name, same_meaning=same_meaning)
    _report(change, as_json)


@app.command()
def ban(
    run: RunPath,
    concepts: Concepts = None,
    backgrounds: Annotated[bool, Option("--backgrounds", help="All that look at the surroundings.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove concepts. A bare phrase goes with all that share it, and with its duplicates."""
    with _review(run) as review:
        change = review.ban(*concepts or (), backgrounds=backgrounds)
    _report(change, as_json)


@app.command()
def label(
    run: RunPath,
    concepts: Concepts = None,
    export: Annotated[Path | None, Option(metavar="DIR", help="Write images and a sheet to a new folder.")] = None,
    sheet: Annotated[Path | None, Option("--import", metavar="FILE", help="Read a filled-in sheet.")] = None,
    images: Annotated[int, Option(metavar="N", help="Per concept and sort: likely, training and test.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Export images for a person to label, or import the answers."""
    if sheet and not export and not concepts:
        with _review(run) as review:
            change = review.import_labels(sheet)
        return _report(change, as_json)
    if sheet or not export:
        raise InputError("Pass either --export DIR, with any concepts that it is for, or --import FILE alone.")
    with _review(run) as review:
        exported = review.export_labels(export, *concepts or (), images=images)
    if as_json:
        return _print_json(exported)
    return _print(
        [
            f"Wrote {exported.images:,} images to label. In {exported.sheet}, answer yes or no, or leave a cell empty.",
            f"Then run: mcbm concepts label {shlex.quote(str(run))} --import {shlex.quote(str(exported.sheet))}",
        ]
    )


@app.command()
def add(
    run: RunPath,
    table: Annotated[Path, Option(metavar="FILE", help="A CSV with `path`, and a column for each attribute.")],
    columns: Annotated[list[str] | None, Option(metavar="A,B", help="The columns to use.  [default: all]")] = None,
    replace: Annotated[bool, Option("--replace", help="Ban every concept that the table does not have.")] = False,
    keep_weak: Annotated[bool, Option("--keep-weak", help="Weak and unnamed concepts never give way.")] = False,
    as_json: AsJson = False,
) -> None:
    """Add concepts from a table of true labels."""
    wanted = [name for listed in columns or () for name in listed.split(",") if name.strip()]
    with _review(run) as review:
        change = review.add(table, columns=wanted, replace=replace, keep_weak=keep_weak)
    _report(change, as_json)


@app.command()
def undo(
    run: RunPath,
    to: Annotated[int | None, Option(metavar="VERSION", help="Go to any version instead, undone or not.")] = None,
    as_json: AsJson = False,
) -> None:
    """Take back the last edit."""
    with _review(run) as review:
        change = review.undo(to)
    _report(change, as_json)


@app.command()
def history(run: RunPath, as_json: AsJson = False) -> None:
    """List the run's versions."""
    with _review(run) as review:
        steps = review.history()
    if as_json:
        return _print_json(steps)
    rows = [["Version", "From", "Test accuracy", "State", "Edit"]]
    for step in steps:
        state = "current" if step.current else "applied" if step.applied else "not applied"
        parent = "" if step.parent is None else str(step.parent)
        rows.append([str(step.version), parent, f"{step.test_accuracy:.1%}", state, step.edit])
    return _print(_table(rows))


@contextmanager
def _review(run: Path) -> Iterator["Review"]:
    from mcbm.services.cli.bars import Bars
    from mcbm.services.review.api import review

    with Bars() as progress:
        yield review(run, progress=progress)


def _cells(entry: "Entry", doubts: list[str]) -> dict[str, str]:
    found = entry.evidence
    figures = (found.auc, found.average_precision, found.within_class_auc) if found else (None,) * 3
    auc, precision, within = ("-" if figure is None else f"{figure:.2f}" for figure in figures)
    return {
        "Concept": entry.name,
        "Guess": f"{entry.suggestion}?" if entry.suggestion else "",
        "Place": entry.place,
        "Kind": entry.kind,
        "Classes": str(len(entry.classes)),
        "Found on": f"{entry.prevalence:.0%}",
        "Support": "" if entry.support is None else f"{entry.support:.0%}",
        "AUC": auc,
        "AP": precision,
        "In class": within,
        "Judge": entry.judge if entry.independent else "its own labeller" if entry.phrase and entry.judge else "-",
        "Doubts": ", ".join(str(doubts.index(doubt) + 1) for doubt in entry.doubts),
    }


def _report(change: "Change", as_json: bool) -> None:
    from mcbm.services.review.draft import quoted

    if as_json:
        return _print_json(change)
    rows = [["", "Validation", "Test", "NCC", "Concepts in use", "Weak", "Unnamed", "Named share"]]
    for title, at in (("Before", change.before), ("After", change.after)):
        accuracies = f"{at.validation_accuracy:.1%}", f"{at.test_accuracy:.1%}"
        counts = map(str, (at.concepts, at.weak, at.unnamed))
        rows.append([title, *accuracies, f"{at.ncc:.2f}", *counts, f"{at.named_share:.0%}"])
    lines = [f"Version {change.version}: {change.edit}", "", *_table(rows), ""]
    if change.gained:
        lines.append(f"Gained {quoted(change.gained, _MOST_LISTED)}.")
    for reason in dict.fromkeys(change.lost.values()):
        names = [name for name, why in change.lost.items() if why == reason]
        lines.append(f"Lost {quoted(names, _MOST_LISTED)}: {reason}.")
    advice = (
        "Choose edits by validation accuracy. Test figures steer nothing unless you let them, and then they flatter."
    )
    return _print([*lines, *change.notes, advice])


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _print(lines: list[str]) -> None:
    echo("\n".join(map(plain, lines)))


def _print_json(result: "Result | Sequence[Result]") -> None:
    echo(
        json.dumps(
            [item.model_dump(mode="json") for item in result]
            if isinstance(result, Sequence)
            else result.model_dump(mode="json"),
            indent=2,
        )
    )
