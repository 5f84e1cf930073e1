"""The calls behind a name or a label, as files."""

import json
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import NamedTuple

from mcbm.artifacts.concepts import Concepts
from mcbm.artifacts.data import Features
from mcbm.artifacts.labels import ABSENT, PRESENT
from mcbm.artifacts.model import ConceptCard
from mcbm.errors import InputError, NotFoundError
from mcbm.llm.artifacts import Transcript
from mcbm.llm.packing import Page
from mcbm.llm.pages import page_request, thumbnails
from mcbm.llm.requests import Reply, fingerprint, picture_name
from mcbm.names import loosely
from mcbm.run_folder import RunFolder
from mcbm.store import Ref, Store

_WORDS = {PRESENT: "present", ABSENT: "absent"}


class Call(NamedTuple):
    title: str
    files: dict[str, bytes]


class Record(NamedTuple):
    transcript: Transcript
    cards: list[ConceptCard]  # of the concept layer, which lead from a unit's name to the phrase that was asked about


def open_transcript(folder: Path) -> tuple[Store, Record]:
    store, run = RunFolder(folder).open_run()
    if run.llm is None:
        raise InputError(f"No LLM named or labelled the run in {folder}, so it has no grids or prompts.")
    transcript = store.load(Ref[Transcript]("Transcript", run.llm["transcript"]))
    return store, Record(transcript, store.load(run.layer).concepts)


def calls_behind(concept: str, image: str | None, record: Record, store: Store) -> Iterator[Call]:
    """A concept's naming and labelling calls, or only those that showed `image` to be labelled."""
    transcript = record.transcript
    features, named = store.load(transcript.features), store.load(transcript.concepts)
    (index, units), photos = _asked_as(concept, named, record.cards), features.photos["name"].to_pylist()
    row = None if image is None else _row(image, features)
    for shard in transcript.names if row is None else []:
        for item in store.load(shard).names:
            if item.unit in units:
                yield from (_call(f"named unit {item.unit} {item.name!r}", name, {}, store) for name in item.replies)
    for ref in transcript.answers:
        answers = store.load(ref)
        grids = [grid for grid in answers.grids if index in grid.concepts and (row is None or row in grid.rows)]
        if not grids or answers.labels is None:
            continue
        labels = store.load(answers.labels)
        own = labels.concepts == index
        values = dict(zip(labels.rows[own].tolist(), labels.values[own].tolist(), strict=True))
        jpegs = thumbnails(features, {shown for grid in grids for shown in grid.rows + grid.reference}, store)
        for grid in grids:
            page = Page(grid.concepts, grid.rows)
            request = page_request(page, grid.reference, named.names, jpegs, None, transcript.grid)
            drawn = {fingerprint(jpeg): jpeg for jpeg in (picture.draw() for picture in request.pictures)}
            tiles = [
                {"tile": tile, "image": photos[shown], "label": _WORDS.get(values[shown], "unlabelled")}
                for tile, shown in enumerate(grid.rows, start=1)
            ]
            title = f"{len(tiles)} tiles"
            if row is not None:
                title = "tile {tile} is {image}, {label}".format_map(tiles[grid.rows.index(row)])
            for name in grid.replies:
                call = _call(title, name, drawn, store)
                yield call._replace(files=call.files | {"tiles.json": json.dumps(tiles, indent=1).encode()})


def _asked_as(concept: str, named: Concepts, cards: list[ConceptCard]) -> tuple[int, list[int]]:
    """The phrase behind a name, by its position, and the units that the name stands for."""
    known = {
        loosely(card.name): (card.source, [card.unit])
        for card in cards
        if card.unit is not None and card.source is not None and card.source < len(named.concepts)
    }
    known |= {loosely(item.name): (index, item.units) for index, item in enumerate(named.concepts)}
    if (wanted := loosely(concept)) not in known:
        near = get_close_matches(wanted, known, cutoff=0)
        raise NotFoundError(f"The LLM was asked about no concept {concept!r}. The nearest are: {', '.join(near)}.")
    return known[wanted]


def _call(title: str, name: str, drawn: dict[str, bytes], store: Store) -> Call:
    if (stored := store.blobs.get(name)) is None:
        raise NotFoundError(f"{name} is missing from {store.blobs}.")
    reply = Reply.model_validate_json(stored)
    files = {"request.json": json.dumps(reply.request, indent=1).encode(), "reply.json": reply.response.encode()}
    prompt = []
    for place, part in enumerate(reply.request["messages"][0]["content"]):
        if part["type"] == "text":
            prompt.append(part["text"])
            continue
        sent = part["image_url"]["url"]
        if (jpeg := drawn.get(sent) or store.blobs.get(picture_name(sent))) is None:
            raise InputError("This Pillow draws the grids differently from the run's. Use the version that it used.")
        files[f"grid-{place}.jpg"] = jpeg
        prompt.append(f"[grid-{place}.jpg]")
    return Call(title, files | {"prompt.txt": "\n".join(prompt).encode()})


def _row(image: str, features: Features) -> int:
    """An image by the end of its path."""
    given = PurePath(image).parts
    names, file = features.photos["name"].to_pylist(), PurePath(image).name
    paths = {row: PurePath(name).parts for row, name in enumerate(names) if name.endswith(file)}
    rows = [row for row, parts in paths.items() if parts[-len(given) :] == given[-len(parts) :]]
    if len(rows) != 1:
        example = names[rows[0] if rows else 0]
        raise NotFoundError(f"{image} matches {len(rows)} of the run's images. Give a path such as {example}.")
    return rows[0]
