"""List the images that a CSV names."""

import os
import re
import unicodedata
from pathlib import Path

from mcbm.errors import InputError
from mcbm.services.activation_extractor.intake.names import class_name, split_named
from mcbm.services.activation_extractor.intake.records import Entry, Listing, Skipped
from mcbm.splits import Split
from mcbm.text_files import Row, read_table

_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_LOOKALIKES = {
    "group": re.compile(r"(groups?|patient|subject|lesion|case)[ _-]?(id)?"),
    "split": re.compile(r"splits|set|subset|partition|data[ _-]?split"),
}


def list_table(table: Path) -> Listing:
    rows = read_table(table, ["path", "label"])
    listing, labelled = Listing(), []
    for row in rows:
        if row["path"] and row["label"]:
            labelled.append(row)
        else:
            reason = f"The row has no {'label' if row['path'] else 'path'}."
            listing.skipped.append(Skipped(row["path"] or f"{table.name}, line {row.line}", reason))
    if not labelled:
        raise InputError(f"{table} has no row with both a path and a label. Add one row per image.")

    folder = table.parent.absolute()
    for row, split in zip(labelled, _splits(table, labelled), strict=True):
        if _CONTROL.search(label := class_name(row["label"])):
            raise InputError(
                f"{table}, line {row.line}: the label {label!r} holds a line break or control character. Remove it."
            )
        path = _locate(folder, row["path"])
        name = path.as_posix().removeprefix(f"{folder.as_posix()}/")
        listing.entries.append(Entry(path, name, label, split, class_name(row.get("group")).casefold()))
    if not any(os.path.lexists(entry.path) for entry in listing.entries):
        raise InputError(
            f"None of the files in {table} exists: line {labelled[0].line} leads to {listing.entries[0].path}. "
            "Write whole paths, either absolute or relative to the CSV's folder."
        )

    columns = rows[0].columns
    for wanted, pattern in _LOOKALIKES.items():
        if wanted not in columns and (found := next(filter(pattern.fullmatch, columns), None)):
            listing.notes.append(
                f"The column {found!r} is not used. Rename it to {wanted!r} if splits should follow it."
            )
    return listing


def _splits(table: Path, rows: list[Row]) -> list[Split]:
    meanings = {cell: split_named(cell) for cell in {row.get("split") for row in rows}}
    # Where only the held-out images are marked, the rest are for training.
    if "train" not in meanings.values():
        meanings[""] = "train"
    splits = []
    for row in rows:
        if (split := meanings[row.get("split")]) is None:
            found = repr(row["split"]) if row["split"] else "empty"
            raise InputError(f"{table}, line {row.line}: the split is {found}. Write train, validation or test.")
        splits.append(split)
    return splits


def _locate(folder: Path, cell: str) -> Path:
    """The file that a cell means, though it was written with Windows's slashes or another system's accents."""
    written = cell.replace("\\", "/")
    if not written.isascii() or written != cell:
        for spelling in (written, unicodedata.normalize("NFC", written), unicodedata.normalize("NFD", written), cell):
            if os.path.lexists(folder / spelling):
                return folder / spelling
    return folder / written
