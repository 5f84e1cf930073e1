import pytest

import mcbm
from mcbm.services.inference.serving.sources import RunSource
from tests.inference.live import live, publish_changed
from tests.inference.relabelled import relabelled


@pytest.fixture(scope="session")
def predictor(sample_run):
    return mcbm.load(sample_run)


@pytest.fixture(scope="session")
def paths(sample_data):
    """One test image of each class."""
    return sorted(sample_data.glob("test/*/000.jpg"))


@pytest.fixture(scope="session")
def photo(paths):
    return paths[0].read_bytes()


@pytest.fixture(scope="session")
def relabelled_run(sample_run, predictor, tmp_path_factory):
    folder = tmp_path_factory.mktemp("relabelled") / "shapes"
    return publish_changed(sample_run, folder, concepts=relabelled(predictor.model))


@pytest.fixture(scope="module")
def server(sample_run):
    with live(RunSource([sample_run])) as running:
        yield running
