"""The load benchmark's parts work, at sizes that measure nothing."""

import pytest

from benchmarks import snapshot
from benchmarks.daemon.large import lists_all_pods
from benchmarks.daemon.parallel import time_gangs
from benchmarks.daemon.stand_in import standing_in
from defrag.kube.api import Api
from defrag.kube.live import list_all
from defrag.kube.pods import Pod


def test_each_independent_gang_takes_two_evictions(cluster, tmp_path):
    _, evictions = time_gangs(cluster, tmp_path / "daemon", gangs=2, stop_seconds=0)

    assert evictions == 4


def test_the_stand_in_serves_pages_and_selects_by_node(tmp_path):
    with standing_in(tmp_path) as server:
        for each in snapshot.cluster(nodes=20, pods_per_node=30, replicas=10, gangs=0):
            server.put(each)
        api = Api(server.kubeconfig)

        assert len({pod.key for pod in list_all(api, Pod).items}) == 600
        assert len(list_all(api, Pod, {"fieldSelector": "spec.nodeName=node-00003"}).items) == 30


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("GET /api/v1/pods?limit=500", True),
        ("GET /api/v1/namespaces/ml/pods?limit=500", True),
        ("GET /api/v1/pods?limit=500&continue=abc", False),
        ("GET /api/v1/pods?watch=true", False),
        ("GET /api/v1/pods?fieldSelector=spec.nodeName%3Dn1", False),
        ("GET /api/v1/namespaces/ml/pods?labelSelector=app%3Dtrain", False),
    ],
)
def test_what_counts_as_a_list_of_all_pods(line, expected):
    assert lists_all_pods(line) is expected
