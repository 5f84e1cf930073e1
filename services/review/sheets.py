"""Sheets of images for a person to label.

The person sees an image and a question, and nothing that suggests an answer. Which image a row shows, and why it was
drawn, stay in the store.
"""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor

from mcbm.artifacts.label_table import label_table
from mcbm.artifacts.labels import PRESENT, UNLABELLED, Labels, some_of
from mcbm.artifacts.model import ConceptCard
from mcbm.errors import InputError, TooLargeError
from mcbm.images.decode import is_litter
from mcbm.names import loosely
from mcbm.sampling import without
from mcbm.services.review.answers import PERSON, answer
from mcbm.services.review.draft import Draft, quoted
from mcbm.services.review.results import Exported
from mcbm.store import Artifact, Ref
from mcbm.text_files import read_table

SHEET = "labels.csv"
MAX_IMAGES = 100_000
_FILE = re.compile(r"(?:.*[/\\])?s([0-9a-f]{10})-(\d{1,9})(?:\.jpg)?", re.IGNORECASE)
_MOST_FOR_RARE = 4  # times the usual number of test images
_PER_UNIT = 8  # images on which a unit fires: enough for a person to decide it, with some left blank
_POOL = 50_000  # images of a split that are drawn from. Rows are ordered by hash, so the first are a uniform sample
_WRITTEN_AT_ONCE = 4096


class Item(BaseModel, frozen=True):
    concept: str  # its name when the question was put
    digest: str  # of the image
    random: bool  # part of a uniform sample


class Sheet(Artifact):
    items: list[Item]


class _Likely(NamedTuple):
    """Training images that probably show a phrase."""

    rows: Tensor
    prevalence: float
    units: list[Tensor]  # those on which each of its further units fires


def question(name: str) -> str:
    """It starts with a letter, so no spreadsheet takes a name for a formula, a number or a date."""
    return f"Does it show: {name}?"


def export_sheet(draft: Draft, folder: Path, names: Sequence[str], size: int) -> Exported:
    if folder.exists() and (not folder.is_dir() or any(not is_litter(entry.name) for entry in folder.iterdir())):
        raise InputError(f"{folder} is not empty, and may hold answers. Export to a new or empty folder.")
    if size < 5:
        raise InputError(f"{size} images of each sort are too few to judge a concept by. Ask for at least 5.")
    used = zip(draft.model.concepts, draft.model.head_weight.any(0).tolist(), strict=True)
    in_use = [card for card, use in used if use and card.source is not None]
    sources = draft.find_all(names or [card.name for card in in_use])
    if not sources:
        raise InputError("No concept in use has a phrase or a guess to ask about. Use `mcbm concepts rename` or `add`.")
    _check_size(len(sources) * sum(min(size, len(draft.features.rows(split))) for split in ("train", "test")))
    items, rows = _draw(draft, sources, [*filter(None, map(draft.unit, names)), *in_use], size)
    _check_size(len(items))
    ref = draft.store.save(Sheet(items=items))
    key = ref.digest[:10]
    draft.store.link(f"sheets/{key}", ref)

    (folder / "images").mkdir(parents=True)
    files = [f"images/s{key}-{number + 1:0{len(str(len(items)))}}.jpg" for number in range(len(items))]
    for part in rows.argsort().split(_WRITTEN_AT_ONCE):
        for number, jpeg in zip(part.tolist(), draft.features.thumbnails.jpegs(draft.store, rows[part]), strict=True):
            (folder / files[number]).write_bytes(jpeg)
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(["image", "question", "answer"])
    writer.writerows([file, question(item.concept), ""] for file, item in zip(files, items, strict=True))
    with (folder / SHEET).open("x", encoding="utf-8-sig", newline="") as sheet:  # Excel needs the mark to see UTF-8
        sheet.write(text.getvalue())
    return Exported(sheet=folder / SHEET, concepts=draft.names(sources), images=len(items))


def _check_size(images: int) -> None:
    if images > MAX_IMAGES:
        raise TooLargeError(f"That is {images:,} images or more, and the limit is {MAX_IMAGES:,}. Name fewer concepts.")


def _draw(draft: Draft, sources: Sequence[int], first: Sequence[ConceptCard], size: int) -> tuple[list[Item], Tensor]:
    """For each concept, shuffled: a uniform sample of training images and one of test images, and likely positives.

    The checks read the training images, and the reported evidence the test images. A rarer concept gets more of
    those, since only a uniform sample gives honest evidence and it must hold a few positives. The likely
    positives are drawn for the concepts that come `first`, where a phrase has any of those.
    """
    generator = torch.Generator().manual_seed(int(draft.run.outcome.digest[:15], 16))

    def some(rows: Tensor, count: int) -> Tensor:
        return rows[torch.randperm(len(rows), generator=generator)[:count]]

    train, test = draft.features.rows("train", _POOL), draft.features.rows("test", _POOL)
    digests, items, drawn = draft.features.photos["digest"], [], []
    for source, likely in zip(sources, _likely(draft, sources, first, train), strict=True):
        tested = round(size * min(max(0.3 / max(likely.prevalence, 1 / len(train)), 1), _MOST_FOR_RARE))
        uniform = torch.cat([some(train, size), some(test, tested)])
        rows = torch.cat([uniform, some(without(likely.rows, uniform), size)])
        for fires in likely.units:
            rows = torch.cat([rows, some(without(fires, rows), max(_PER_UNIT - int(torch.isin(fires, rows).sum()), 0))])
        drawn.append(rows := some(rows, len(rows)))
        for row, random in zip(rows.tolist(), torch.isin(rows, uniform).tolist(), strict=True):
            items.append(Item(concept=draft.concepts[source].name, digest=digests[row].as_py(), random=random))
    return items, torch.cat(drawn)


def _likely(draft: Draft, sources: Sequence[int], first: Sequence[ConceptCard], rows: Tensor) -> list[_Likely]:
    """Those of `rows` on which the model finds each phrase, or for a dropped one, on which its labeller did."""
    names: dict[int, list[str]] = {}
    for source in sources:
        own, rest = ([card.name for card in cards if card.source == source] for cards in (first, draft.layer.concepts))
        names[source] = list(dict.fromkeys(own or rest[:1]))
    wanted = {name for listed in names.values() for name in listed}
    layer = draft.layer.only(torch.tensor([card.name in wanted for card in draft.layer.concepts]))
    found = torch.empty(len(rows), len(layer.concepts), dtype=torch.bool)
    for positions, block in draft.features.inputs.blocks(draft.store, rows) if layer.concepts else ():
        found[positions] = layer.logits(block) > 0
    fires = {card.name: rows[column] for card, column in zip(layer.concepts, found.T, strict=True)}
    dropped = [source for source in sources if not names[source]]
    shards = [some_of(shard, torch.isin(shard.rows, rows)) for shard in (draft.labels_of(dropped) if dropped else ())]

    def likely(source: int) -> _Likely:
        if names[source]:
            main, *others = (fires[name] for name in names[source])
            return _Likely(main, len(main) / len(rows), others)
        table = label_table(shards, source, source + 1)  # of a sample of the images only
        present = table.rows[table.values[:, 0] == PRESENT]
        return _Likely(present, len(present) / max(len(table.rows), 1), [])

    return list(map(likely, sources))


def import_sheet(draft: Draft, path: Path) -> str:
    path = path / SHEET if path.is_dir() else path
    sources, places = draft.sources(), {d: row for row, d in enumerate(draft.features.photos["digest"].to_pylist())}
    pairs: dict[tuple[int, int], tuple[int, bool, int]] = {}  # a concept and a row: value, random and line
    gone: dict[str, None] = {}
    for line, item, value in _answers(draft, path):
        if (source := sources.get(loosely(item.concept))) is None:
            gone[item.concept] = None
        elif (row := places.get(item.digest)) is None:
            raise InputError(
                f"{path}, line {line}: this run does not have that image. Import into the run it came from."
            )
        elif (first := pairs.setdefault((source, row), (value, item.random, line)))[0] != value:
            raise InputError(f"{path}, lines {first[2]} and {line}: one question has two answers. Keep one.")
    if gone:
        draft.notes.append(f"Answers about {quoted(gone)} were left out: the run has no concept of that name now.")
    if not pairs:
        raise InputError(
            " ".join(draft.notes) or f"{path} has no yes or no in its `answer` column. Fill it in and save."
        )
    concepts, rows, values, random, _ = torch.tensor([(*pair, *rest) for pair, rest in sorted(pairs.items())]).T
    labels = Labels(
        concepts=concepts.int(),
        rows=rows.int(),
        targeted=torch.zeros(len(rows), dtype=torch.bool),
        random=random.bool(),
        values=values.to(torch.int8),
        annotator=PERSON,
        standing="person",
    )
    draft.add_labels(labels)
    answered = concepts.unique().tolist()
    cards = draft.checked().concepts
    undecided = {card.source for card in cards} - {card.source for card in cards if card.judge == PERSON}
    unnamed = {card.unit for card in draft.model.concepts if card.phrase is None}
    if named := [card.name for card in cards if card.unit in unnamed and card.phrase is not None]:
        draft.notes.append(f"Unnamed concepts that now have a name: {quoted(named)}.")
    if few := [source for source in answered if source in undecided]:
        draft.notes.append(f"These answers do not decide {quoted(draft.names(few))}: that takes more yes and more no.")
    return f"label {quoted(draft.names(answered))} with {len(rows):,} answers from {path.name}"


def _answers(draft: Draft, path: Path) -> list[tuple[int, Item, int]]:
    """The line, the question and the answer of each row that has a yes or a no."""
    sheets: dict[str, list[Item]] = {}
    answers = []
    for row in read_table(path, ["image", "answer"]):
        where = f"{path}, line {row.line}"
        if (value := answer(row["answer"])) is None:
            raise InputError(f"{where}: the answer is {row['answer'][:80]!r}. Write yes or no, or leave it empty.")
        if value == UNLABELLED:
            continue
        file = _FILE.fullmatch(row["image"])
        key, number = (file[1].lower(), int(file[2])) if file else ("", 0)
        if key and key not in sheets:
            ref: Ref[Sheet] | None = draft.store.find(f"sheets/{key}")
            sheets[key] = draft.store.load(ref).items if ref else []
        if not 0 < number <= len(sheets.get(key, [])):
            raise InputError(
                f"{where}: {row['image'][:80]!r} is not an image that this run exported. Restore the cell, or for a "
                "table of your own, use `mcbm concepts add`."
            )
        item = sheets[key][number - 1]
        if row.get("question") and loosely(row["question"]) != loosely(question(item.concept)):
            raise InputError(
                f"{where}: this image was exported with the question {question(item.concept)!r}. Restore the "
                "question, and if the sheet was sorted, check that whole rows moved."
            )
        answers.append((row.line, item, value))
    return answers
