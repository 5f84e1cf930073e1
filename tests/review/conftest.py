import csv
import itertools
import os
import shutil

import pytest
import torch

import mcbm
from mcbm.artifacts.concepts import Concept
from mcbm.models.backbone.locator import SURROUNDINGS
from mcbm.progress import Silent
from mcbm.run_folder import RunFolder
from mcbm.services.cli.drawn_sample import CLASSES, PARTS
from mcbm.services.orchestrator.local_model import Local
from mcbm.services.orchestrator.pipeline import label_by_name
from mcbm.services.orchestrator.publishing import publish
from mcbm.services.review.draft import Draft
from tests.review.sheet_files import read, write


def draft_of(path):
    return Draft(*RunFolder(path).open_run(), Silent())


def rebuilt(draft, folder, *, specialist=False, **named):
    """Publishes `draft` as a fit, with its concepts labelled afresh and `named` as the fields of its `Concepts`."""
    store, labelled = draft.store, draft.labelled()
    inspections = store.load(labelled.embeddings)
    grounding = store.load(inspections.grounding)
    book = store.save(store.load(grounding.phrasebook).model_copy(update={"specialist": specialist}))
    grounding = store.save(grounding.model_copy(update={"phrasebook": book}))
    inspections = store.save(inspections.model_copy(update={"grounding": grounding}))
    concepts = store.save(store.load(labelled.concepts).model_copy(update=named | {"phrasebook": book}))
    local = Local(draft.runner.image_text_model(draft.settings), inspections, book)
    labels = label_by_name(labelled.features, concepts, local, draft.runner)
    run = draft.run.model_copy(update={"embeddings": inspections, "concepts": concepts, "labels": labels})
    folder = RunFolder(folder)
    folder.claim()
    publish(Draft(store, run, Silent()).build(), store, folder)
    return folder.path


def copy_of(path, folder):
    """It shares the store."""
    copy = RunFolder(shutil.copytree(path, folder / "shapes"))
    history = copy.history()
    store = os.path.relpath((path / history.store).resolve(), copy.path.resolve())
    copy.record(history.model_copy(update={"store": store}))
    return copy.path


@pytest.fixture(scope="session")
def parts_run(sample_run, tmp_path_factory):
    """The sample run with exactly its five parts as concepts, however the namer words them, and no unit."""
    draft = draft_of(sample_run)
    draft.run = draft.run.model_copy(update={"settings": draft.run.settings | {"head": {"curve": [5]}}})
    places = draft.features.place_names
    draft.concepts = [Concept(name=part, units=[], place=places.index(part.split()[1])) for part in PARTS]
    draft.banned_units = {card.unit for card in draft.units()}
    return rebuilt(draft, tmp_path_factory.mktemp("parts"))


def with_units(parts_run, folder, specialist):
    """Gives the five parts a dictionary of 13 units, made from their detectors so that each unit's truth is known.

    Units 0 to 9 find the parts, two each, and are listed by their phrases. Unit 10 finds red circles and is listed by
    "orange diamond". Unit 11 finds blue squares, unit 12 reads the surroundings, and neither is listed.
    """
    draft = draft_of(parts_run)
    layer, store = draft.layer, draft.store
    like = torch.tensor([0, 0, 1, 1, 2, 2, 3, 3, 4, 4, 0, 1, 2])
    place = layer.place[like].index_fill(0, torch.tensor(12), SURROUNDINGS)
    bias = (layer.bias - 0.2 * layer.when_present)[like] - 0.3 * layer.when_present[like] * (torch.arange(13) % 2)
    around = draft.features.at(SURROUNDINGS).matrix.take(store, draft.features.rows("train"))
    bias[12] = -(around @ layer.weight[2]).quantile(0.8)
    dictionary = store.load(store.load(draft.run.concepts).dictionary)
    units = {"encoder": layer.weight[like], "decoder": layer.weight[like], "peak": torch.ones(13)}
    dictionary = dictionary.model_copy(update=units | {"encoder_bias": bias, "place": place})
    for source in range(len(PARTS)):
        draft.change(source, units=[2 * source, 2 * source + 1])
    draft.append(Concept(name="orange diamond", units=[10], place=int(place[10])))
    return rebuilt(draft, folder, specialist=specialist, dictionary=store.save(dictionary), banned_units=[])


@pytest.fixture(scope="session")
def units_run(parts_run, tmp_path_factory):
    return with_units(parts_run, tmp_path_factory.mktemp("units"), specialist=False)


@pytest.fixture(scope="session")
def specialist_run(parts_run, tmp_path_factory):
    """The same, as if the images took a specialist: every concept is an unnamed unit."""
    return with_units(parts_run, tmp_path_factory.mktemp("specialist"), specialist=True)


@pytest.fixture
def run(parts_run, tmp_path):
    return copy_of(parts_run, tmp_path)


@pytest.fixture
def specialist_copy(specialist_run, tmp_path):
    return copy_of(specialist_run, tmp_path)


@pytest.fixture
def units(units_run):
    """A draft of that run."""
    return draft_of(units_run)


@pytest.fixture
def specialist(specialist_run):
    return draft_of(specialist_run)


@pytest.fixture
def review(run):
    return mcbm.review(run, progress=Silent())


@pytest.fixture
def draft(parts_run):
    """For edits that need no new model."""
    return draft_of(parts_run)


@pytest.fixture
def fill(draft):
    """Answers a sheet from its image files alone, by whether each shows `part`. Returns the images' rows."""
    features = draft.features
    jpegs = features.thumbnails.jpegs(draft.store, torch.arange(len(features.labels)))
    places = {jpeg: row for row, jpeg in enumerate(jpegs)}

    def answer(sheet, part, yes=("yes",), no=("no",), **dialect):
        lines, yes, no = read(sheet), itertools.cycle(yes), itertools.cycle(no)
        rows = [places[(sheet.parent / line["image"]).read_bytes()] for line in lines]
        for line, row in zip(lines, rows, strict=True):
            line["answer"] = next(yes if part in CLASSES[features.classes[features.labels[row]]] else no)
        write(sheet, lines, **dialect)
        return rows

    return answer


@pytest.fixture
def table(draft, tmp_path):
    """Writes a table of true labels. Each column is a function of an image's class and its place in the table."""
    features = draft.features
    images = sorted(zip(features.photos["name"].to_pylist(), features.labels.tolist(), strict=True))

    def write(columns, path=str, keep=lambda name: True):
        with (tmp_path / "truth.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["path", *columns])
            for place, (name, label) in enumerate(images):
                if keep(name):
                    writer.writerow([path(name), *(cell(features.classes[label], place) for cell in columns.values())])
        return tmp_path / "truth.csv"

    return write


@pytest.fixture
def has():
    """A column that says whether an image has a part."""
    return lambda part, yes="yes", no="no": lambda label, place: yes if part in CLASSES[label] else no
