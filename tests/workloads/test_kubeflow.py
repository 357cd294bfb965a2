import pytest

from tests import objects
from tests.disruption.jobs import ALLOW, marked
from tests.offline import changed, codes, context, plan, plan_all, why_it_stays
from tests.workloads.frameworks import (
    TRAINING_KEYS,
    child_job,
    jobset,
    replica,
    replicated_job,
    role,
    training_job,
)


def half_started(kind="PyTorchJob", **spec):
    job = training_job({"Master": role(1, 8), "Worker": role(1, 8)}, kind, **spec)
    return [objects.node("n0"), job, replica(job, "master", 0, 8, "n0"), replica(job, "worker", 0, 8)]


@pytest.mark.parametrize("kind", TRAINING_KEYS)
def test_a_half_started_job_gets_room_for_its_worker(kind):
    entry = plan([*half_started(kind), *objects.fragmented({"n1": [2], "n2": [3, 3]})])

    assert entry["gang"] == {"kind": kind, "namespace": "ml", "name": "train"}
    assert [move["pod"] for move in entry["moves"]] == ["ml/n1-0"]
    assert len(entry["placements"]) == 1


def test_a_half_started_job_that_the_cluster_cannot_hold_is_a_deadlock():
    entry = plan(half_started())

    assert (entry["moves"], codes(entry)) == ([], ["Deadlock"])
    assert "needs 16 nvidia.com/gpu, the cluster has 8 for it, and it holds 8 idle" in str(entry["reasons"])


def test_the_size_comes_from_the_job_and_not_from_its_pods():
    job = training_job({"Worker": role(3, 8)})

    assert codes(plan([objects.node("n1"), job, replica(job, "worker", 0, 8)])) == ["MissingMembers"]


def test_a_suspended_job_is_held_while_it_has_pods_and_left_to_its_queue_after():
    node, job, *pods = half_started(runPolicy={"suspend": True})

    assert codes(plan([node, job, *pods])) == ["NotReplaced"]
    assert plan_all([node, job]) == []
    [gang] = context([node, job]).state.gangs
    assert (gang.hold, gang.not_created, gang.ids) == (None, (), {job["metadata"]["uid"]})


@pytest.mark.parametrize(
    ("kind", "policy", "spec", "reason"),
    [
        ("PyTorchJob", "", {}, None),
        ("PaddleJob", "", {}, None),
        ("TFJob", "OnFailure", {}, "JobWouldFail"),
        ("JAXJob", "OnFailure", {}, None),
        ("TFJob", "", {}, "JobWouldFail"),
        ("JAXJob", "", {}, "JobWouldFail"),
        ("XGBoostJob", "OnFailure", {}, "JobWouldFail"),
        ("PyTorchJob", "Never", {}, "JobWouldFail"),
        ("PyTorchJob", "ExitCode", {}, "JobWouldFail"),
        ("PyTorchJob", "Always", {"runPolicy": {"backoffLimit": 3}}, "JobWouldFail"),
    ],
)
def test_a_marked_job_of_one_pod_moves_only_if_that_cannot_fail_it(kind, policy, spec, reason):
    job = training_job({"Worker": role(1, 1, restartPolicy=policy)}, kind, **spec)
    job["metadata"]["annotations"]["gpu-defrag.dev/move"] = "allow"
    items = [objects.node("n1"), job, replica(job, "worker", 0, 1, "n1")]

    assert why_it_stays(items, "train-worker-0") == reason


@pytest.mark.parametrize(
    ("spec", "running", "movable"),
    [
        ({}, 4, []),
        ({"runPolicy": {"schedulingPolicy": {"minAvailable": 1}}}, 4, []),
        ({"elasticPolicy": {}}, 4, []),
        ({"elasticPolicy": {"minReplicas": 2}}, 4, [1, 2, 3]),
        ({"elasticPolicy": {"minReplicas": 2}}, 2, []),
        ({"elasticPolicy": {"minReplicas": 1}}, 2, [1]),
    ],
)
def test_only_elastic_workers_above_the_minimum_move(spec, running, movable):
    job = marked(training_job({"Worker": role(4, 1)}, **spec), ALLOW)
    items = [objects.node("n1"), job, *(replica(job, "worker", i, 1, "n1") for i in range(running))]

    assert [i for i in range(running) if not why_it_stays(items, f"train-worker-{i}")] == movable


def test_an_elastic_worker_needs_a_mark_since_its_exit_with_0_could_end_the_job():
    job = training_job({"Worker": role(2, 1)}, elasticPolicy={"minReplicas": 1})
    items = [objects.node("n1"), job, *(replica(job, "worker", i, 1, "n1") for i in range(2))]

    assert why_it_stays(items, "train-worker-1") == "JobWouldFail"


def test_elastic_workers_leave_no_faster_than_the_minimum_allows():
    job = marked(training_job({"Worker": role(4, 1)}, elasticPolicy={"minReplicas": 3}), ALLOW)
    workers = [replica(job, "worker", i, 1, node) for i, node in enumerate(["n2", "n2", "n1", "n1"])]

    entry = plan([objects.node("n1"), objects.node("n2"), job, *workers, objects.pod("big", 8)])

    assert sorted(move["wave"] for move in entry["moves"]) == [1, 2]


def mpi_job(**spec):
    return training_job({"Launcher": role(1, 0), "Worker": role(1, 8)}, "MPIJob", "v2beta1", **spec)


def test_a_launcher_that_waits_for_its_workers_is_planned_for_with_them():
    job = mpi_job(launcherCreationPolicy="WaitForWorkersReady")

    entry = plan([*objects.fragmented({"n1": [2], "n2": [3, 3]}), job, replica(job, "worker", 0, 8)])

    assert (entry["evictions"], len(entry["placements"])) == (1, 2)


def test_the_pod_of_a_launcher_job_is_a_member_and_stays_even_without_its_mpi_job():
    job = mpi_job()
    launcher = changed(objects.job("launcher", 0), metadata={"ownerReferences": [objects.reference(job)]})
    items = [objects.node("n1"), launcher, objects.pod_of(launcher, "launcher-x", "n1")]

    assert plan([*items, job, replica(job, "worker", 0, 8)])["verdict"] == "fits"
    assert why_it_stays(items, "launcher-x") == "GangMember"


def test_a_train_job_names_the_gang_of_its_jobset():
    train = objects.resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "train", namespace="ml")
    owned = jobset(replicated_job("node", 4, pods=2), owner=train)
    job = child_job(owned, "node")

    entry = plan([objects.node("n1"), train, owned, job, *(objects.pod_of(job, name) for name in "ab")])

    assert (entry["gang"]["kind"], len(entry["placements"])) == ("TrainJob", 2)
