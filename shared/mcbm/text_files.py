"""Read the lists and tables that users write, as editors and spreadsheets really save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from mcbm.errors import InputError, NotFoundError, TooLargeError

MAX_LIST_BYTES = 16 * 2**20
MAX_TABLE_BYTES = 256 * 2**20
MAX_TITLE_LINES = 100

_SEPARATORS = ",;\t|"
# Marks that no editor shows: a byte-order mark left by joining files, a zero-width space, DOS's end of file.
_INVISIBLE = "\ufeff\u200b\x1a"


@dataclass(frozen=True, slots=True)
class Row:
    """A table's row: its line in the file, from 1, and its trimmed cells by lower-case column name."""

    line: int
    columns: dict[str, int]  # each one's place, shared by all the rows
    cells: tuple[str, ...]

    def __getitem__(self, column: str) -> str:
        return self.cells[self.columns[column]]

    def get(self, column: str) -> str:
        """The cell of an optional column; empty where the table lacks the column."""
        return self[column] if column in self.columns else ""


def read_lines(path: Path) -> list[str]:
    """The entries of a list with one entry per line, trimmed and in order. Repeats are kept."""
    entries = [
        entry.replace("\N{NO-BREAK SPACE}", " ") for line in _read(path, MAX_LIST_BYTES) if (entry := _trim(line))
    ]
    if not entries:
        raise InputError(f"{path} is empty. Write one entry per line.")
    return entries


def read_table(path: Path, required: Sequence[str]) -> list[Row]:
    """The rows under the first line that names every `required` column (given in lower case). Cells stay text."""
    lines = _read(path, MAX_TABLE_BYTES)
    start, separator = _find_header(path, lines, required)
    records = _records(path, lines, start, separator)
    header = [name.lower() for name in next(records)[1]]
    if repeated := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path}, line {start + 1}: two columns are named {repeated[0]!r}. Rename or remove one.")
    columns = {name: place for place, name in enumerate(header) if name}
    width = max(columns.values()) + 1
    rows = []
    for line, cells in records:
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: the row has more cells than the header's {width}. "
                f"Put double quotes around a cell that contains {separator!r}."
            )
        # Joined files repeat their header.
        if any(cells) and any(cell.lower() != name for cell, name in zip(cells, header, strict=False)):
            cells += [""] * (width - len(cells))
            rows.append(Row(line, columns, tuple(cells[:width])))
    return rows


def _trim(text: str) -> str:
    return text.strip().strip(_INVISIBLE).strip()


def _read(path: Path, limit: int) -> list[str]:
    return io.StringIO(read_text(path, limit), newline=None).readlines()


def read_text(path: Path, limit: int) -> str:
    """A UTF-8 file of at most `limit` bytes, without its byte-order mark."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except FileNotFoundError as error:
        raise NotFoundError(f"There is no file {path}. Check the path.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Pass a readable text file.") from error
    if len(data) > limit:
        size = f"{limit // 2**20} MB" if limit >= 2**20 else f"{limit:,} bytes"
        raise TooLargeError(f"{path} is over the limit of {size}. Check that it is the right file.")
    advice = 'Save it as UTF-8 (in Excel, as "CSV UTF-8").'
    if b"\0" in data:
        raise InputError(f"{path} is not UTF-8 text. {advice}")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: the text is not UTF-8. {advice}") from error


def _find_header(path: Path, lines: list[str], required: Sequence[str]) -> tuple[int, str]:
    """The index of the header's line, and the separator under which it names the required columns."""
    separators = _SEPARATORS
    nearest: tuple[int, int, list[str]] = (-1, 0, [])
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        if declared := re.match(r'"?sep=(.)', line, re.IGNORECASE):
            separators = declared[1] + _SEPARATORS
            continue
        for separator in separators:
            try:
                cells = next(csv.reader(lines[index : index + 10], delimiter=separator, skipinitialspace=True))
            except (csv.Error, ValueError):
                continue
            names = [name for cell in cells if (name := _trim(cell).lower())]
            found = len(set(required) & set(names))
            if names and found == len(required):
                return index, separator
            if names and (found, len(names)) > nearest[:2]:
                nearest = (found, len(names), names)
    seen = f" The likeliest header has: {', '.join(nearest[2])[:200]}." if nearest[2] else ""
    raise InputError(f"{path} has no header with the columns {' and '.join(required)}.{seen} Add or rename them.")


def _records(path: Path, lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record from `lines[start]` on, with the number of its first line."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True)
    first, trim = start, lru_cache(2**14)(_trim)  # most cells repeat, and then share one string
    try:
        for cells in reader:
            end = start + reader.line_num
            # Spaces after a closing quote are harmless, but a quote left open would swallow the rows below it.
            if end - first > 1:
                list(csv.reader(lines[first:end], delimiter=separator, skipinitialspace=True, strict=True))
            yield first + 1, list(map(trim, cells))
            first = end
    except csv.Error as error:
        raise InputError(f"{path}, line {first + 1}: a quoted cell does not end ({error}). Close the quote.") from error
