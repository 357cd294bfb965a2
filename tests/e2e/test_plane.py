"""The test control plane itself, where other tests rely on it without showing that it works."""

from tests import objects
from tests.plane.waiting import wait_for


def test_pods_run_and_stop_after_the_api_server_restarts(cluster):
    cluster.create(objects.node("n1"))

    cluster.plane.stop_api_server()
    cluster.plane.start_api_server()

    cluster.create(objects.deployment("web"))
    [pod] = cluster.wait_until_running("web")
    cluster.evict(pod["metadata"]["name"])
    wait_for(lambda: pod["metadata"]["uid"] not in {pod["metadata"]["uid"] for pod in cluster.pods()})
    evictions = [write.name for write in cluster.writes("admin") if write.resource == "pods/eviction"]
    assert evictions == [pod["metadata"]["name"]]
