import csv
import os
import shutil

import pytest

import mcbm
from mcbm.artifacts.concepts import Concept
from mcbm.progress import Silent
from mcbm.run_folder import RunFolder
from mcbm.services.cli.drawn_sample import CLASSES, PARTS
from mcbm.services.orchestrator.pipeline import embed, label_by_name
from mcbm.services.orchestrator.publishing import publish
from mcbm.services.review.draft import Draft


@pytest.fixture(scope="session")
def parts_run(sample_run, tmp_path_factory):
    """The sample run with exactly its five parts as concepts, however the namer words them."""
    draft = Draft(*RunFolder(sample_run).open_run(), Silent())
    draft.concepts = [Concept(name=part, units=[]) for part in PARTS]
    labelled = draft.labelled()
    local = embed(labelled.dataset, labelled.features, draft.settings, draft.runner)
    draft.labels = label_by_name(labelled.features, labelled.concepts, local, draft.runner)
    folder = RunFolder(tmp_path_factory.mktemp("parts"))
    folder.claim()
    publish(draft.build(), draft.store, folder)
    return folder.path


@pytest.fixture
def run(parts_run, tmp_path):
    """A copy that shares its store."""
    copy = RunFolder(shutil.copytree(parts_run, tmp_path / "shapes"))
    history = copy.history()
    store = os.path.relpath((parts_run / history.store).resolve(), copy.path.resolve())
    copy.record(history.model_copy(update={"store": store}))
    return copy.path


@pytest.fixture
def review(run):
    return mcbm.review(run, progress=Silent())


@pytest.fixture
def draft(parts_run):
    """For edits that need no new model."""
    return Draft(*RunFolder(parts_run).open_run(), Silent())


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
