"""No move may end a job, or make it miss its deadline."""

import pytest

from defrag import keys
from tests import objects
from tests.disruption.jobs import ELASTIC, RESTART, indexed, marked, pytorch, ray
from tests.objects import node, pod_of, resource
from tests.offline import changed, plan, waiting_job, why_it_stays
from tests.workloads import frameworks

ALLOW = {keys.MOVE: "allow"}
DEADLINE = {"activeDeadlineSeconds": 3600}
KUEUE_LIMIT = {"labels": {"kueue.x-k8s.io/max-exec-time-seconds": "3600"}}
FAILING = {"conditions": [{"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate"}]}


def with_owner(items, **sections):
    return [changed(items[0], **sections), *items[1:]]


def batch(**sections):
    job = objects.job("j")
    return with_owner([job, pod_of(job, "p", "n1")], **sections)


def ray_worker(kind=None, marks=None, own=None, **spec):
    owners = [resource("ray.io/v1", kind, "app", namespace="ml", spec=spec)] if kind else []
    cluster = frameworks.ray_cluster(frameworks.worker_group("gpu", 1, 1), owner=next(iter(owners), None))
    worker = marked(frameworks.ray_pod(cluster, "p", 1, "n1", "gpu"), own or {})
    return [marked(cluster, marks or {}), *owners, worker]


def lone_trainer(marks, **run_policy):
    job = frameworks.training_job({"Master": frameworks.role(1, 1)}, runPolicy=run_policy)
    return [
        marked(job, marks),
        changed(frameworks.replica(job, "master", 0, 1, "n1"), metadata={"name": "p"}),
    ]


def train_job(**spec):
    train = resource("trainer.kubeflow.org/v1alpha1", "TrainJob", "train", namespace="ml", spec=spec)
    jobset = frameworks.jobset(frameworks.replicated_job("node", 1), owner=train)
    job = frameworks.child_job(jobset, "node")
    return [train, jobset, job, pod_of(job, "p", "n1")]


def of_three(**status):
    return batch(spec={"parallelism": 3, "completions": 3}, status=status)


CASES = {
    "of a RayCluster": (ray_worker(), "JobWouldFail"),
    "of a RayJob": (ray_worker("RayJob"), "JobWouldFail"),
    "of a RayService": (ray_worker("RayService", {keys.ACCEPTS: "downtime"}), None),
    "of a RayJob marked allow": (ray_worker("RayJob", ALLOW), None),
    "of an elastic RayCluster": (ray_worker(marks=ELASTIC), None),
    "of a RayCluster marked restart": (ray_worker(marks=RESTART), "JobWouldFail"),
    "with a nearer mark": (ray_worker(marks=ELASTIC, own={keys.ELASTIC: "false"}), "JobWouldFail"),
    "of a RayJob with a deadline": (ray_worker("RayJob", ALLOW, **DEADLINE), "JobWouldFail"),
    "of a failing RayCluster": (with_owner(ray_worker(marks=ALLOW), status=FAILING), "NotReplaced"),
    "alone in a PyTorchJob": (lone_trainer({}), "JobWouldFail"),
    "alone in a PyTorchJob marked allow": (lone_trainer(ALLOW), None),
    "alone in a PyTorchJob with a deadline": (lone_trainer(ALLOW, **DEADLINE), "JobWouldFail"),
    "of a TrainJob": (train_job(), None),
    "of a TrainJob with a deadline": (train_job(**DEADLINE), "JobWouldFail"),
    "of a Job with a deadline": (batch(spec=DEADLINE), "JobWouldFail"),
    "of a Job that Kueue times": (batch(metadata=KUEUE_LIMIT), "JobWouldFail"),
    "of a Job with a success policy": (batch(spec={"successPolicy": {"rules": [{}]}}), "JobWouldFail"),
    "of a Job that is short of pods": (of_three(active=1), "NotReplaced"),
    "of a Job that waits for a pod to stop": (of_three(active=2, terminating=1), None),
    "of a Job near its end": (of_three(active=1, succeeded=2), None),
    "of a failing ReplicaSet": (with_owner(objects.running("p", "n1"), status=FAILING), "NotReplaced"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_pod_moves_only_if_its_job_carries_on(case):
    items, reason = CASES[case]

    assert why_it_stays([node("n1"), *items], "p") == reason


def elastic_job(**spec):
    marks = ELASTIC | {"kueue.x-k8s.io/elastic-job": "true"}
    return indexed("old", ["n1"] * 4, 2, marks, job_spec=spec)


def elastic_pytorch(**run_policy):
    return with_owner(pytorch(["n1"] * 4), spec={"runPolicy": run_policy})


def elastic_ray_job(**spec):
    job = resource("ray.io/v1", "RayJob", "app", namespace="ml", spec=spec)
    return [job, *ray(["n1"] * 4, owner=job)]


@pytest.mark.parametrize("job", [elastic_job, elastic_pytorch, elastic_ray_job])
def test_a_job_with_a_deadline_is_not_shrunk(job):
    assert plan([node("n1"), *job(), *waiting_job(2, name="new")])["verdict"] == "planned"
    assert plan([node("n1"), *job(**DEADLINE), *waiting_job(2, name="new")])["verdict"] == "impossible"


@pytest.mark.parametrize(
    ("running", "verdict"),
    [
        pytest.param(indexed("old", ["n1", "n2"], 4, job_spec=DEADLINE), "planned", id="its-clock-resets"),
        pytest.param(
            with_owner(indexed("old", ["n1", "n2"], 4), metadata=KUEUE_LIMIT),
            "impossible",
            id="kueue-adds-up",
        ),
        pytest.param(ray(["n1", "n2"], 4, marks=RESTART), "planned", id="ray"),
        pytest.param(
            with_owner(ray(["n1", "n2"], 4, marks=RESTART), status=FAILING), "impossible", id="ray-failing"
        ),
    ],
)
def test_a_gang_is_restarted_only_if_it_starts_afresh(running, verdict):
    assert plan([node("n1"), node("n2"), *running, *waiting_job(8)])["verdict"] == verdict
