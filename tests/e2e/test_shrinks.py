"""Elastic jobs that give up workers across a kill, and get them back. Only the Job controller is real."""

import pytest

from defrag import keys
from tests import kueue_objects as kueue
from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.plane import kueue as manager
from tests.plane import operators, volcano
from tests.plane.waiting import wait_for
from tests.workloads import frameworks
from tests.yielding.jobs import ELASTIC, marked

PATCHED_OWNER = r"PATCH /apis/.*/(jobs|rayclusters|pytorchjobs)/[^?]*$"


def names(cluster, app):
    return {pod["metadata"]["name"] for pod in cluster.pods(app)}


def fill(cluster, job, pods=4):
    """Its four 2-GPU workers take the only node, and a 4-GPU job waits."""
    cluster.create(kueue.node("n1"), marked(job, ELASTIC))
    cluster.wait_until_running(job["metadata"]["name"], pods)
    scenarios.submit(cluster, gpus=4)


def shrink_across_a_kill(cluster, app):
    """Returns the pods that went."""
    before, [plan] = names(cluster, app), cluster.plans()
    planned = {each["pod"].removeprefix("ml/") for each in plan["shrinks"]}

    assert kill_after(cluster, 1, PATCHED_OWNER)
    cluster.defrag("run", "--once")

    assert (outcomes.phases(cluster), outcomes.evicted(cluster)) == (["Succeeded"], [])
    assert (len(planned), names(cluster, app)) == (2, before - planned)
    cluster.wait_until_running(GANG)
    outcomes.assert_nothing_reserved(cluster)
    return planned


def finish(cluster, name):
    cluster.api.delete("Job", name)
    wait_for(lambda: not cluster.pods(name))


def writes_of_a_cycle(cluster):
    earlier = len(cluster.writes())
    cluster.defrag("run", "--once")
    return [write for write in cluster.writes()[earlier:] if write.resource != "leases"]


def assert_given_back(cluster, kind, job, pods=4):
    name = job["metadata"]["name"]
    finish(cluster, GANG)
    cluster.defrag("run", "--once")
    cluster.wait_until_running(name, pods)
    assert_owed_nothing(cluster, kind, name)


def assert_owed_nothing(cluster, kind, name):
    metadata = cluster.api.get(kind, name)["metadata"]
    assert keys.SHRUNK not in metadata.get("labels", {}) | metadata["annotations"]


def ray(minimum, **spec):
    group = frameworks.worker_group("gpu", 4, 2, minReplicas=minimum, maxReplicas=10)
    return frameworks.ray_cluster(group, **spec)


def ray_sizes(cluster):
    [group] = cluster.api.get(operators.RAY, "ray")["spec"]["workerGroupSpecs"]
    return group["replicas"], group["maxReplicas"]


def set_ray(cluster, key, value):
    cluster.api.patch(
        operators.RAY, "ray", [{"op": "add", "path": f"/spec/workerGroupSpecs/0/{key}", "value": value}]
    )


def test_ray_gives_up_two_workers_despite_its_autoscaler_and_gets_them_back_as_room_returns(cluster):
    with operators.kuberay(cluster, demand=4):
        job = ray(minimum=2, enableInTreeAutoscaling=True)
        fill(cluster, job, pods=5)
        set_ray(cluster, "replicas", 2)
        wait_for(lambda: ray_sizes(cluster) == (4, 10), "the autoscaler to undo a plain change")

        shrink_across_a_kill(cluster, "ray")
        assert writes_of_a_cycle(cluster) == []
        assert ray_sizes(cluster) == (2, 2)

        cluster.create(objects.node("n2", 2))
        assert kill_after(cluster, 1, PATCHED_OWNER)
        cluster.wait_until_running("ray", 4)
        assert ray_sizes(cluster) == (3, 3)

        assert_given_back(cluster, operators.RAY, job, pods=5)
        assert ray_sizes(cluster) == (4, 10)


def test_ray_keeps_its_minimum_and_a_size_that_its_owner_sets(cluster):
    with operators.kuberay(cluster):
        fill(cluster, ray(minimum=3), pods=5)
        assert [write for write in writes_of_a_cycle(cluster) if write.resource != "events"] == []

        set_ray(cluster, "minReplicas", 1)
        shrink_across_a_kill(cluster, "ray")
        set_ray(cluster, "replicas", 1)
        finish(cluster, GANG)
        cluster.defrag("run", "--once")

        assert ray_sizes(cluster) == (1, 10)
        assert_owed_nothing(cluster, operators.RAY, "ray")


def test_a_pytorch_job_lends_its_last_workers(cluster):
    policy = {"minReplicas": 2, "maxReplicas": 6, "metrics": [{"type": "Resource"}]}
    job = frameworks.training_job({"Worker": frameworks.role(4, 2)}, elasticPolicy=policy)
    job["metadata"]["name"] = "data"
    with operators.training_operator(cluster):
        fill(cluster, job)

        assert shrink_across_a_kill(cluster, "data") == {"data-worker-2", "data-worker-3"}

        assert_given_back(cluster, operators.PYTORCH, job)
        assert cluster.api.get(operators.PYTORCH, "data")["spec"] == job["spec"]


def test_a_volcano_job_lends_its_last_workers(cluster, tmp_path_factory):
    job = volcano.job("data", 2, 4)
    job["spec"]["minAvailable"] = job["spec"]["tasks"][0]["minAvailable"] = 2
    with volcano.running(cluster.plane, tmp_path_factory.mktemp("volcano")):
        fill(cluster, job)

        assert shrink_across_a_kill(cluster, "data") == {"data-worker-2", "data-worker-3"}

        assert_given_back(cluster, f"{volcano.BATCH}/Job", job)


@pytest.mark.parametrize("indexed", [True, False], ids=["indexed", "plain"])
def test_an_elastic_job_under_kueue_lends_workers_and_uses_up_no_retry(cluster, tmp_path, indexed):
    options = {"job_spec": {"suspend": True, "backoffLimit": 0}, "schedulingGates": [manager.ELASTIC_GATE]}
    job = marked(objects.job("data", 2, 4, indexed=indexed, **options), manager.ELASTIC)
    job["metadata"]["labels"] = kueue.QUEUE
    with manager.running(cluster, tmp_path):
        cluster.create(*kueue.queues())
        fill(cluster, job)
        # The Job controller takes those that were Ready last.
        ordered = sorted(names(cluster, "data"))
        for day, name in enumerate(ordered, 1):
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": f"2024-01-0{day}T00:00:00Z"}
            cluster.api.patch("Pod", name, {"status": {"conditions": [ready]}}, subresource="status")

        assert shrink_across_a_kill(cluster, "data") == set(ordered[2:])

        assert_given_back(cluster, "batch/v1/Job", job)
        assert "failed" not in cluster.api.get("batch/v1/Job", "data")["status"]
