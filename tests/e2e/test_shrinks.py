"""Elastic jobs that give up workers across a kill, and get them back."""

from defrag import keys
from tests import kueue_objects as kueue
from tests import objects, recorded
from tests.disruption.jobs import ELASTIC, marked
from tests.disruption.jobs import ray as offline_ray
from tests.disruption.test_restore import shrunk
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.offline import changed
from tests.plane import kueue as manager
from tests.plane import operators, volcano
from tests.plane.cluster import DEFRAG
from tests.plane.waiting import wait_for

PATCHED_OWNER = r"PATCH /apis/.*/(jobs|rayclusters|pytorchjobs)/[^?]*$"


def names(cluster, *apps):
    return {pod["metadata"]["name"] for app in apps for pod in cluster.pods(app)}


def fill(cluster, job, pods=4):
    """Its four 2-GPU workers take a new node."""
    name = job["metadata"]["name"]
    cluster.create(kueue.node(f"node-{name}"), marked(job, ELASTIC))
    cluster.wait_until_running(name, pods)


def shrink_across_a_kill(cluster, *apps):
    """Each gives up two workers, the very ones that were planned. Returns their names."""
    before = names(cluster, *apps)

    assert kill_after(cluster, len(apps), PATCHED_OWNER, "--max-evictions", "8")
    cluster.defrag("run", "--once", "--max-evictions", "8")

    [record] = cluster.api.list("MigrationPlan")
    planned = {move["pod"]["name"] for move in record["spec"]["moves"]}
    assert (record["status"]["phase"], outcomes.evicted(cluster)) == ("Succeeded", [])
    assert (len(planned), names(cluster, *apps)) == (2 * len(apps), before - planned)
    cluster.wait_until_running(GANG, len(apps))
    outcomes.assert_nothing_reserved(cluster)
    return planned


def finish(cluster, name):
    cluster.api.delete("Job", name)
    wait_for(lambda: not cluster.pods(name))


def writes_of_a_cycle(cluster):
    earlier = len(cluster.writes())
    cluster.defrag("run", "--once")
    return [write for write in cluster.writes()[earlier:] if write.resource != "leases"]


def assert_owed_nothing(cluster, kind, name):
    metadata = cluster.api.get(kind, name)["metadata"]
    assert keys.SHRUNK not in metadata.get("labels", {}) | metadata["annotations"]


def ray(minimum, **spec):
    return operators.ray_cluster(4, 2, minimum=minimum, **spec)


def ray_sizes(cluster):
    [group] = cluster.api.get(operators.RAY, "ray")["spec"]["workerGroupSpecs"]
    return group["replicas"], group["maxReplicas"]


def set_ray(cluster, key, value):
    cluster.api.patch(
        operators.RAY, "ray", [{"op": "add", "path": f"/spec/workerGroupSpecs/0/{key}", "value": value}]
    )


def test_ray_gives_up_two_workers_despite_its_autoscaler_and_gets_them_back_as_room_returns(cluster):
    with operators.kuberay(cluster, demand=4):
        fill(cluster, ray(minimum=2, enableInTreeAutoscaling=True), pods=5)
        scenarios.submit(cluster, gpus=4)
        set_ray(cluster, "replicas", 2)
        wait_for(lambda: ray_sizes(cluster) == (4, 10), "the autoscaler to undo a plain change")

        shrink_across_a_kill(cluster, "ray")
        assert writes_of_a_cycle(cluster) == []
        assert ray_sizes(cluster) == (2, 2)

        cluster.create(objects.node("n2", 2))
        assert kill_after(cluster, 1, PATCHED_OWNER)
        cluster.wait_until_running("ray", 4)
        assert ray_sizes(cluster) == (3, 3)

        finish(cluster, GANG)
        cluster.defrag("run", "--once")
        cluster.wait_until_running("ray", 5)
        assert_owed_nothing(cluster, operators.RAY, "ray")
        assert ray_sizes(cluster) == (4, 10)


def test_ray_keeps_its_minimum_and_a_size_that_its_owner_sets(cluster):
    with operators.kuberay(cluster):
        fill(cluster, ray(minimum=3), pods=5)
        scenarios.submit(cluster, gpus=4)
        recorded.save(cluster, "kuberay-at-minimum")
        assert [write for write in writes_of_a_cycle(cluster) if write.resource != "events"] == []

        set_ray(cluster, "minReplicas", 1)
        shrink_across_a_kill(cluster, "ray")
        cluster.create(objects.node("n2", 2))
        cluster.defrag("run", "--once")
        cluster.wait_until_running("ray", 4)
        assert ray_sizes(cluster) == (3, 10)

        set_ray(cluster, "replicas", 1)
        finish(cluster, GANG)
        cluster.defrag("run", "--once")

        assert ray_sizes(cluster) == (1, 10)
        assert_owed_nothing(cluster, operators.RAY, "ray")


def test_release_gives_the_workers_back_without_room_only_if_asked(cluster):
    with operators.kuberay(cluster):
        [lent, *_] = shrunk(offline_ray(["n1"] * 4, enableInTreeAutoscaling=True))
        del lent["metadata"]["resourceVersion"]
        lent["spec"]["headGroupSpec"] = ray(minimum=0)["spec"]["headGroupSpec"]
        cluster.create(lent)

        for flags, sizes in (([], (2, 2)), (["--workers"], (4, 10))):
            assert cluster.start(DEFRAG, "release", *flags, "--kubeconfig", cluster.kubeconfig).wait() == 0
            assert ray_sizes(cluster) == sizes
        assert_owed_nothing(cluster, operators.RAY, "ray")


def elastic_jobs():
    policy = {"minReplicas": 2, "maxReplicas": 6, "metrics": [{"type": "Resource"}]}
    yield operators.training_job("torch", {"Worker": (4, 2)}, elasticPolicy=policy)
    job = volcano.job("volcano", 2, 4)
    job["spec"]["minAvailable"] = job["spec"]["tasks"][0]["minAvailable"] = 2
    yield job
    # One failure would end these two.
    options = {"job_spec": {"suspend": True, "backoffLimit": 0}, "schedulingGates": [manager.ELASTIC_GATE]}
    for name in ("indexed", "plain"):
        job = marked(objects.job(name, 2, 4, indexed=name == "indexed", **options), manager.ELASTIC)
        yield changed(job, metadata={"labels": kueue.QUEUE})


def test_pytorch_volcano_and_kueue_jobs_lend_the_workers_that_their_controllers_choose(cluster, tmp_path):
    jobs = {job["metadata"]["name"]: job for job in elastic_jobs()}
    (folder := tmp_path / "volcano").mkdir()
    with (
        volcano.running(cluster.plane, folder),  # It waits for all pods to go, so it is the last to stop.
        manager.running(cluster, tmp_path),
        operators.training_operator(cluster),
    ):
        cluster.create(*kueue.queues())
        for job in jobs.values():
            fill(cluster, job)
        # Without indexes, the Job controller takes those that were Ready last.
        for day, name in enumerate(sorted(names(cluster, "plain")), 1):
            ready = {"type": "Ready", "status": "True", "lastTransitionTime": f"2024-01-0{day}T00:00:00Z"}
            cluster.api.patch("Pod", name, {"status": {"conditions": [ready]}}, subresource="status")
        last_two = {name for app in jobs for name in sorted(names(cluster, app))[2:]}
        scenarios.submit(cluster, gpus=4, pods=4)

        assert shrink_across_a_kill(cluster, *jobs) == last_two

        finish(cluster, GANG)
        cluster.defrag("run", "--once")
        for name, job in jobs.items():
            cluster.wait_until_running(name, 4)
            assert_owed_nothing(cluster, f"{job['apiVersion']}/{job['kind']}", name)
        assert cluster.api.get(operators.PYTORCH, "torch")["spec"] == jobs["torch"]["spec"]
