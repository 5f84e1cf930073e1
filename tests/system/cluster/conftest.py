import pytest

from tests.system.cluster.control_plane import Cluster, Release


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")).started() as cluster:
        yield cluster


@pytest.fixture
def release(cluster):
    release = Release(cluster)
    yield release
    release.helm("uninstall", release.name)
