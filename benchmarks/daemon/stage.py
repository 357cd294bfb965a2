"""Sets up the control plane on which a case runs, and lays workloads out on it."""

from contextlib import contextmanager

from tests.plane.cluster import Cluster, is_running
from tests.plane.control_plane import control_plane
from tests.plane.waiting import wait_for


@contextmanager
def fresh_cluster(folder):
    (folder / "plane").mkdir(parents=True)
    with control_plane(folder / "plane") as plane:
        yield Cluster(plane, folder)


def app_of(pod):
    return pod["metadata"]["labels"]["app"]


def lay_out(cluster, nodes, placed):
    """Does what `Cluster.lay_out` does for `(workload of one pod, node name)` pairs, but all at once."""
    homes = {workload["metadata"]["name"]: home for workload, home in placed}
    cluster.create(*(workload for workload, _ in placed))
    wait_for(lambda: len(cluster.pods()) == len(homes))
    for pod in cluster.pods():
        cluster.bind(pod["metadata"]["name"], homes[app_of(pod)])
    wait_for(lambda: all(map(is_running, cluster.pods())))
    cluster.create(*nodes)
