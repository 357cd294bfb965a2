"""The control plane's fixtures. It starts only in a worker that runs a test that asks for it."""

import pytest

from tests.plane.cluster import Cluster
from tests.plane.control_plane import control_plane

pytest.register_assert_rewrite("tests.e2e.outcomes")


@pytest.fixture(scope="session")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as running:
        yield running


@pytest.fixture
def cluster(plane, tmp_path):
    """A cluster with our manifests installed, and no nodes or pods."""
    cluster = Cluster(plane, tmp_path)
    yield cluster
    try:
        # Pytest shows this only when the test has failed.
        for process in cluster.processes:
            print("$", *process.command, f"\n{process.stdout}{process.stderr}")
        print(cluster.describe())
    finally:
        cluster.clean()
