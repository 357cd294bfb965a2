"""Kubeflow, JobSet and Ray on a real API server and scheduler. Each test plays the framework's controller."""

from tests import objects
from tests.disruption.jobs import marked
from tests.e2e import outcomes, scenarios
from tests.e2e.crds import crd
from tests.e2e.scenarios import GANG
from tests.plane.waiting import wait_for
from tests.workloads import frameworks

ALLOW = {"gpu-defrag.dev/move": "allow"}


def submit(cluster, owner):
    """Installs its CRD, and returns it as stored."""
    cluster.create(crd(owner["apiVersion"], owner["kind"], f"{owner['kind'].lower()}s"))
    [stored] = cluster.create(owner)
    return stored


def test_a_half_started_pytorch_job_is_a_deadlock_until_there_are_gpus_to_gather(cluster):
    cluster.create(objects.node("n0"))
    roles = {"Master": frameworks.role(1, 8), "Worker": frameworks.role(1, 8)}
    job = submit(cluster, frameworks.training_job(roles))
    cluster.create(frameworks.replica(job, "master", 0, 8, "n0"))
    cluster.wait_until_running(GANG)
    [worker] = cluster.create(frameworks.replica(job, "worker", 0, 8))
    cluster.wait_until_refused(GANG)

    [plan] = cluster.plans()
    cluster.defrag("run", "--once")

    assert [reason["code"] for reason in plan["reasons"]] == ["Deadlock"]
    assert outcomes.evicted(cluster) == []

    # The worker would take a new node before the pods that are to fragment it.
    cluster.api.delete("Pod", worker["metadata"]["name"])
    wait_for(lambda: len(cluster.pods(GANG)) == 1)
    scenarios.fragment(cluster, {"n1": [2], "n2": [3, 3]})
    cluster.create(frameworks.replica(job, "worker", 0, 8))
    cluster.wait_until_refused(GANG)

    plan = outcomes.plan_and_run(cluster)

    assert (plan["gang"]["kind"], plan["evictions"]) == ("PyTorchJob", 1)
    cluster.wait_until_running(GANG, 2)


def test_a_jobset_that_starts_in_order_finds_room_held_for_its_second_job(cluster):
    scenarios.fragment(cluster, {"n1": [1], "n2": [1], "n3": [3, 3]})
    roles = frameworks.replicated_job("first", 8), frameworks.replicated_job("then", 8)
    jobset = submit(cluster, frameworks.jobset(*roles, startupPolicy={"startupPolicyOrder": "InOrder"}))
    cluster.create(frameworks.child_job(jobset, "first"))
    cluster.wait_until_refused(GANG)
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()

    run = cluster.start_defrag("run", "--once")
    cluster.wait_until_running(GANG)
    cluster.create(frameworks.child_job(jobset, "then"))

    assert run.wait() == 0
    assert (plan["gang"]["kind"], plan["evictions"]) == ("JobSet", 2)
    outcomes.assert_carried_out(cluster, plan, ran_before)


def test_a_marked_ray_worker_moves_out_of_the_way(cluster):
    cluster.create(objects.node("n1"), objects.node("n2", 4))
    ray = submit(cluster, marked(frameworks.ray_cluster(frameworks.worker_group("gpu", 1, 2)), ALLOW))
    cluster.create(frameworks.ray_pod(ray, "head", 0, "n2"), frameworks.ray_pod(ray, "old", 2, "n1", "gpu"))
    cluster.wait_until_running("ray", 2)
    scenarios.submit(cluster, gpus=8)
    [plan] = cluster.plans()

    run = cluster.start_defrag("run", "--once")
    wait_for(lambda: len(cluster.pods("ray")) == 1)
    cluster.create(frameworks.ray_pod(ray, "new", 2, group="gpu"))

    assert run.wait() == 0
    assert outcomes.evicted(cluster) == ["ml/old"]
    outcomes.assert_carried_out(cluster, plan, {"ray": 2})
