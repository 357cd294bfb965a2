"""What each framework would do to a job that changed size, or that was admitted again."""

import pytest

from defrag.kube.pods import Pod
from defrag.workloads.kueue import readmission
from defrag.workloads.kueue.objects import Workload
from defrag.workloads.registry import find_gangs, find_workers
from defrag.workloads.shares import Shares
from tests import kueue_objects as kueue
from tests import objects
from tests.disruption.jobs import indexed, marked, pytorch, ray
from tests.disruption.test_shrinks import volcano_job
from tests.objects import GPU, LONG_AGO, NAMESPACE, node
from tests.offline import changed, snapshot
from tests.plane import volcano
from tests.plane.kueue import ELASTIC, elastic_workload

HOMES = ["n1"] * 4
POLICIES = {"policies": [{"event": "PodEvicted", "action": "RestartJob"}]}


def offer(items):
    """The reason why none may go, or how many may."""
    [workers] = find_workers(snapshot(items))
    return workers.refusal.reason if workers.refusal else min(workers.spare, workers.shared_spare or 99)


@pytest.mark.parametrize(
    ("spec", "task", "wanted"),
    [
        ({}, {}, 3),
        ({"minSuccess": 3}, {}, 1),
        (POLICIES, {}, "JobWouldFail"),
        ({}, POLICIES, "JobWouldFail"),
        ({}, {"partitionPolicy": {"totalPartitions": 2, "partitionSize": 2}}, "GangMember"),
    ],
)
def test_volcano(spec, task, wanted):
    job, *rest = volcano_job("data", HOMES, "default")
    job["spec"]["tasks"][0] |= task

    assert offer([changed(job, spec=spec), *rest]) == wanted


@pytest.mark.parametrize(
    ("spec", "role", "wanted"),
    [
        ({}, {"restartPolicy": "OnFailure"}, 3),
        ({"runPolicy": {"schedulingPolicy": {"minAvailable": 3}}}, {}, 1),
        ({}, {"restartPolicy": "Never"}, "JobWouldFail"),
        ({}, {"restartPolicy": "ExitCode"}, "JobWouldFail"),
        ({"runPolicy": {"backoffLimit": 3}}, {}, "JobWouldFail"),
    ],
)
def test_pytorch(spec, role, wanted):
    job, *pods = pytorch(HOMES)
    job["spec"]["pytorchReplicaSpecs"]["Worker"] |= role

    assert offer([changed(job, spec=spec), *pods]) == wanted


def test_ray_gives_up_no_more_while_a_worker_terminates():
    *items, last = ray(HOMES)
    items[0]["spec"]["workerGroupSpecs"][0] |= {
        "replicas": 3,
        "scaleStrategy": {"workersToDelete": ["ray-3"]},
    }

    assert offer(items) == 3
    assert offer([*items, changed(last, metadata={"deletionTimestamp": LONG_AGO})]) == 0


@pytest.mark.parametrize(
    ("marks", "change", "wanted"),
    [
        pytest.param({}, {}, 3, id="elastic"),
        pytest.param({}, {"metadata": {"annotations": {}}}, "QueuePlaced", id="feature-gate-off"),
        pytest.param({}, {"status": kueue.admitted({"n1": 4})}, "QueuePlaced", id="placed-by-topology"),
        pytest.param({f"{kueue.GROUP}/job-min-parallelism": "2"}, {}, "QueuePlaced", id="partial-admission"),
    ],
)
def test_kueue(marks, change, wanted):
    job, *pods = indexed("data", HOMES, 2, ELASTIC | marks)

    assert offer([job, *pods, changed(elastic_workload(job), **change)]) == wanted


@pytest.mark.parametrize(("autoscaled", "wanted"), [(True, 4), (False, "QueuePlaced")])
def test_kueue_follows_a_ray_jobs_cluster_only_if_it_autoscales(autoscaled, wanted):
    owner = objects.resource("ray.io/v1", "RayJob", "job", namespace=NAMESPACE)
    cluster, *pods = ray(HOMES, owner=owner, enableInTreeAutoscaling=autoscaled)
    workload = changed(
        elastic_workload(objects.job("job")), metadata={"ownerReferences": [objects.reference(owner)]}
    )

    assert offer([owner, marked(cluster, ELASTIC), *pods, workload]) == wanted


def test_an_elastic_job_with_a_deadline_is_not_shrunk():
    assert (
        offer(indexed("data", HOMES, 2, ELASTIC, job_spec={"activeDeadlineSeconds": 600})) == "JobWouldFail"
    )


def test_a_job_that_kueue_has_scaled_down_is_whole():
    job, *pods = indexed("data", HOMES[:2], 2, ELASTIC)
    workload = elastic_workload(job)
    workload["status"]["admission"]["podSetAssignments"][0]["count"] = 4

    [gang] = find_gangs(snapshot([job, *pods, workload]))

    assert gang.still_needed == 0


@pytest.mark.parametrize(
    "change",
    [
        {"status": {"admissionChecks": [{"name": "provisioning", "state": "Ready"}]}},
        {"spec": {"podSets": [{"name": "main", "count": 4, "minCount": 2}]}},
        {"metadata": {"annotations": ELASTIC}},
    ],
)
def test_no_restart_if_kueue_might_not_admit_the_same_pods(change):
    workload = changed(kueue.workload(kueue.job("old", 2, 4), kueue.admitted({"n1": 4})), **change)
    seen = snapshot([*kueue.queues(), workload])

    assert readmission(*seen.all(Workload), seen).reason == "QueuePlaced"


@pytest.mark.parametrize(
    ("queue", "wanted"),
    [
        pytest.param({}, [2, 7, 7], id="what-one-leaves-goes-to-the-others"),
        pytest.param({"weight": 2}, [2, 6, 8], id="but-no-more-than-it-asks-for"),
        pytest.param({"gpus": 6}, [2, 8, 6], id="nor-than-its-capability"),
        pytest.param({"deserved": {GPU: 1}, "guarantee": {"resource": {GPU: 3}}}, [2, 7, 3], id="guarantee"),
    ],
)
def test_volcano_shares_by_weight(queue, wanted):
    jobs = {"a": ["n1"], "b": ["n1"] * 3 + [None], "c": ["n2"] * 4}
    items = [item for name, homes in jobs.items() for item in volcano_job(name, homes, name)]
    queues = [volcano.queue("a"), volcano.queue("b"), volcano.queue("c", **queue)]
    seen = snapshot([node("n1"), node("n2"), *queues, *items])

    pods = (seen.get(Pod, f"{name}-worker-0", NAMESPACE) for name in jobs)

    assert [Shares(seen, GPU).of(pod, ()).deserved for pod in pods] == wanted
