"""Clusters that the training operator 1.9.4 and KubeRay 1.7.0 made, with their webhooks."""

import pytest

from defrag.export.anonymize import anonymize
from defrag.settings import Settings
from defrag.state.cluster_state import ClusterState
from tests import offline, recorded


def test_a_pending_worker_gets_the_node_without_the_tf_job():
    entry = recorded.plans(recorded.load("kubeflow-half-started"))["train"]

    assert (entry["evictions"], [each["node"] for each in entry["placements"]]) == (2, ["n2"])


@pytest.mark.parametrize(
    ("name", "gang", "how", "pods"),
    [
        ("kubeflow-deadlock", "a", "suspensions", ["ml/b-master-0", "ml/b-worker-0"]),
        ("kubeflow-elastic", "train", "shrinks", ["ml/torch-worker-2", "ml/torch-worker-3"]),
        ("kubeflow-straddling", "train", "restarts", ["ml/old-master-0", "ml/old-worker-0"]),
    ],
)
def test_a_pytorch_job_is_suspended_shrunk_or_restarted(name, gang, how, pods):
    entry = recorded.plans(recorded.load(name), break_deadlocks=True)[gang]

    assert sorted(each["pod"] for each in entry[how]) == pods


def test_a_ray_worker_moves_and_its_head_stays():
    [move] = recorded.plans(recorded.load("kuberay-in-the-way"))["train"]["moves"]

    assert (move["pod"].rpartition("-")[0], move["from"], move["to"]) == ("ml/ray-gpu-worker", "n1", "n2")


def test_ray_does_not_go_below_its_minimum():
    entry = recorded.plans(recorded.load("kuberay-at-minimum"))["train"]

    assert (entry["verdict"], entry["shrinks"]) == ("impossible", [])


@pytest.mark.parametrize(("has_run", "suspended"), [(True, 0), (False, 2)])
def test_a_ray_cluster_loses_a_deadlock_only_if_it_has_never_run(has_run, suspended):
    items = recorded.load("kuberay-growing")
    if not has_run:
        next(each for each in items if each["kind"] == "RayCluster")["status"] = {}

    assert len(recorded.plans(items, break_deadlocks=True)["a"].get("suspensions", ())) == suspended


def test_a_ray_cluster_that_has_run_is_not_half_started_even_when_anonymized():
    snapshot = offline.snapshot(recorded.load("kuberay-growing"))

    for each in (snapshot, anonymize(snapshot)[0]):
        state = ClusterState(each, Settings().is_gpu)
        waiting = {gang.ref.kind: state.is_stalled(gang) for gang in state.gangs if gang.still_needed > 0}
        assert waiting == {"Job": True, "RayCluster": False}
