"""Read a table of true labels, with a row for each image and a column for each attribute."""

import hashlib
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import ABSENT, LEAST_LABELS, PRESENT, UNLABELLED
from mcbm.errors import InputError, McbmError, TooLargeError
from mcbm.images.decode import read_bytes
from mcbm.names import loosely, tidy
from mcbm.services.review.answers import answer
from mcbm.services.review.draft import quoted
from mcbm.splits import SPLITS
from mcbm.text_files import Row, read_table

MAX_VALUES, MAX_COLUMNS = 30, 2000
MAX_LABELS = 50_000_000  # images times concepts
_BOOKKEEPING = re.compile(
    r"(path|label|class|split|subset|partition|fold|group|patient|subject|lesion|case|file|image)s?( ?(id|name))?"
    r"|id|index|unnamed: \d+"
)
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")
_RESTATES = 0.99  # the share of each side's images on which a column and the class must agree


class Attributes(NamedTuple):
    rows: Tensor  # (images,) of the run
    columns: dict[str, dict[str, Tensor]]  # for each column, its concepts' ternary labels by name, (images,)
    refused: dict[str, str]  # columns that give no concept, and why
    strays: list[int]  # lines whose image is not in the run


class _UnfitError(Exception):
    """A column holds something other than a concept."""


def read_attributes(path: Path, wanted: Sequence[str], features: Features) -> Attributes:
    """The `wanted` columns, or if there are none, all that are not about files, classes, splits or groups."""
    table = read_table(path, ["path"])
    if not table:
        raise InputError(f"{path} has a header and no rows. Add one row per image.")
    headers = _headers(path, list(table[0].columns), wanted)
    _check_size(path, len(table), len(headers))
    lines, strays = _match(path, table, headers, features)
    rows, records = torch.tensor(list(lines)), list(lines.values())
    seen = features.splits[rows] != SPLITS.index("test")
    columns, refused = {}, {}
    for header in headers:
        try:
            concepts = _concepts(path, header, records)
            if _restates(torch.stack(list(concepts.values()), 1)[seen], features.labels[rows][seen]):
                raise _UnfitError("it only restates the class")
            columns[header] = concepts
        except _UnfitError as reason:
            refused[header] = str(reason)
        _check_size(path, len(rows), sum(map(len, columns.values())))
    return Attributes(rows, columns, refused, strays)


def _check_size(path: Path, images: int, concepts: int) -> None:
    if images * concepts > MAX_LABELS:
        raise TooLargeError(
            f"{path} gives {concepts:,} concepts or more for {images:,} images, and the limit is {MAX_LABELS:,} "
            "labels. Add a few columns at a time, with --columns."
        )


def _words(header: str) -> str:
    return tidy(header.replace("_", " "))


def _headers(path: Path, headers: list[str], wanted: Sequence[str]) -> list[str]:
    if len(headers) > MAX_COLUMNS:
        raise TooLargeError(f"{path} has {len(headers):,} columns, and the limit is {MAX_COLUMNS:,}. Remove some.")
    usable: dict[str, str] = {}
    for name in (name for name in headers if not _BOOKKEEPING.fullmatch(_words(name))):
        if (first := usable.setdefault(loosely(_words(name)), name)) != name:
            raise InputError(f"{path}: the columns {first!r} and {name!r} would be one concept. Rename or remove one.")
    for name in wanted:
        if loosely(_words(name)) not in usable:
            raise InputError(
                f"{path} has no column {name!r} that can be a concept. It has {quoted(usable.values(), 20)}."
            )
    if not usable:
        raise InputError(f"{path} has only the columns {quoted(headers)}. Add one for each attribute.")
    return list(dict.fromkeys(usable[loosely(_words(name))] for name in wanted)) or list(usable.values())


def _match(path: Path, table: list[Row], headers: list[str], features: Features) -> tuple[dict[int, Row], list[int]]:
    """The table's row for each of the run's images that has one, in the run's order, and the lines left over."""
    names = {_spelling(name): row for row, name in enumerate(features.photos["name"].to_pylist())}
    digests = {digest: row for row, digest in enumerate(features.photos["digest"].to_pylist())}
    lines: dict[int, Row] = {}
    strays = []
    for record in table:
        if not any(record[name] for name in headers):
            continue
        cell = _spelling(record["path"])
        row = names.get(cell)
        if row is None:
            try:
                row = digests.get(hashlib.sha256(read_bytes(path.parent / cell)).hexdigest())
            except (McbmError, OSError, ValueError):
                # There is no such file here: the path may lead to the data folder as another machine has it.
                tails = (cell[slash.end() :] for slash in re.finditer("/", cell))
                row = next((names[tail] for tail in tails if tail in names), None)
        if row is None:
            strays.append(record.line)
        elif (first := lines.setdefault(row, record)) is not record:
            clashes = [name for name in headers if _meaning(first[name]) != _meaning(record[name])]
            if clashes:
                where = f"{path}, lines {first.line} and {record.line}"
                raise InputError(f"{where} are about one image and differ in {clashes[0]!r}. Keep one.")
    if not lines and not strays:
        raise InputError(f"{path} has nothing under {quoted(headers)}. Fill in the labels.")
    if not lines:
        raise InputError(
            f"No path in {path} is an image of this run: line {table[0].line} has {table[0]['path'][:200]!r}. Write "
            f"paths relative to the table, or as the run has them, such as {next(iter(names))!r}."
        )
    return dict(sorted(lines.items())), strays


def _spelling(path: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", path).replace("\\", "/"))


def _meaning(cell: str) -> int | str:
    return _category(cell) if (value := answer(cell)) is None else value


def _category(cell: str) -> str:
    return loosely(_words(cell)).removesuffix(".")


def _concepts(path: Path, header: str, records: list[Row]) -> dict[str, Tensor]:
    """One concept for a column of yes and no, and one for each value of any other."""
    cells, title = [record[header] for record in records], _words(header)
    meanings = {cell: _meaning(cell) for cell in set(cells)}
    counts = Counter(meanings[cell] for cell in cells if meanings[cell] != UNLABELLED)
    words = [meaning for meaning in counts if isinstance(meaning, str)]
    if len(counts) == 1 and (blank := next((cell for cell in cells if meanings[cell] == UNLABELLED), None)) is not None:
        raise _UnfitError(
            f"it has only one answer, as {repr(blank) if blank else 'an empty cell'} means unknown. Write yes and no"
        )
    if len(counts) < 2:
        raise _UnfitError("it is the same for every image")
    if not words:
        return {title: torch.tensor([meanings[cell] for cell in cells], dtype=torch.int8)}
    mostly = counts[PRESENT] + counts[ABSENT] >= 0.9 * counts.total()
    if not mostly and all(map(_NUMBER.fullmatch, words)):
        raise _UnfitError("it holds numbers other than 0 and 1, where a concept needs words")
    if mostly and counts[PRESENT] and counts[ABSENT]:
        record = min((item for item in records if meanings[item[header]] in words), key=lambda item: item.line)
        raise InputError(
            f"{path}, line {record.line}: {header!r} is {record[header][:80]!r}, in a column of yes and no. Write yes "
            "or no, or leave it empty."
        )
    if any(len(word) == 1 and word.isalpha() for word in words):  # letter codes, among which y and t are not one
        meanings |= {cell: _category(cell) for cell in meanings if re.fullmatch("[ynft]", _category(cell))}
        counts = Counter(meanings[cell] for cell in cells if meanings[cell] != UNLABELLED)
    if len(counts) > MAX_VALUES or max(counts.values()) < LEAST_LABELS:
        raise _UnfitError(f"it has {len(counts):,} different values, as free text does")
    spelt = {meanings[cell]: _category(cell) for cell in sorted(meanings)}
    codes = {meaning: code for code, meaning in enumerate(sorted(counts, key=spelt.__getitem__))}
    coded = torch.tensor([codes.get(meanings[cell], -1) for cell in cells])
    return {
        f"{title}: {spelt[meaning]}": (coded == code).to(torch.int8).masked_fill(coded < 0, UNLABELLED)
        for meaning, code in codes.items()
    }


def _restates(labels: Tensor, classes: Tensor) -> bool:
    """Whether a column's (images, concepts) labels are the class by another name, or are "this class" and "not".

    An attribute that several classes share, or that has values besides one class's own, says more than that.
    """
    known = (labels != UNLABELLED).all(1)
    if not known.any():
        return False
    present, classes = (labels[known] == PRESENT).float(), classes[known]
    sides = torch.cat([present, 1 - present], 1) if labels.shape[1] == 1 else present
    counts = torch.zeros(int(classes.max()) + 1, sides.shape[1]).index_add_(0, classes, sides)
    union = counts.sum(0) + counts.sum(1, keepdim=True) - counts
    is_class = (counts >= _RESTATES * union.clamp(min=1)).any(0)
    return bool(is_class.any() if sides.shape[1] == 2 else is_class[counts.any(0)].all())
