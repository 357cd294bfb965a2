"""Kubeflow's training jobs, judged by whether their operator lets them live."""

from defrag import keys
from tests import objects, recorded
from tests.disruption.jobs import ALLOW, RESTART, marked
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_rivals import send_rivals_while_victims_stop, stopping
from tests.e2e.test_shrinks import PATCHED_OWNER, assert_owed_nothing, fill, finish, shrink_across_a_kill
from tests.e2e.test_suspensions import restart_across_a_kill
from tests.plane import operators
from tests.plane.cluster import DEFRAG
from tests.plane.kubelet import everybody
from tests.plane.operators import PYTORCH, TF, training_job
from tests.plane.waiting import wait_for


def start(cluster, job, homes):
    """Binds the pods that `homes` names, as in `{"master-0": "n1"}`, before there is room for any."""
    name = job["metadata"]["name"]
    cluster.create(job)
    for pod, node in homes.items():
        wait_for(lambda pod=pod: cluster.api.exists("Pod", f"{name}-{pod}"))
        cluster.bind(f"{name}-{pod}", node)
    cluster.wait_until_running(name, len(homes))


def assert_none_has_ended(cluster):
    jobs = (job for kind in (PYTORCH, TF) for job in cluster.api.list(kind))
    assert {job["metadata"]["name"]: job["status"] for job in jobs if operators.has_ended(job)} == {}


def is_suspended(cluster, name):
    job = cluster.api.get(PYTORCH, name)
    assert job["spec"]["runPolicy"]["suspend"] == (keys.SUSPENDED_BY in job["metadata"].get("labels", {}))
    return job["spec"]["runPolicy"]["suspend"]


def test_a_pending_worker_gets_room_despite_rivals_from_the_jobs_that_survive_a_move(cluster):
    """To move the TFJob would take one eviction fewer, and would fail it."""
    with operators.training_operator(cluster):
        start(cluster, training_job(GANG, {"Master": (1, 8), "Worker": (1, 8)}), {"master-0": "n0"})
        cluster.create(objects.node("n0"))
        cluster.wait_until_refused(GANG)
        assert [reason["code"] for plan in cluster.plans() for reason in plan["reasons"]] == ["Deadlock"]
        start(cluster, marked(training_job("tf", {"Worker": (1, 4)}, "TFJob"), ALLOW), {"worker-0": "n1"})
        start(cluster, marked(training_job("torch", {"Master": (1, 2)}), ALLOW), {"master-0": "n2"})
        cluster.lay_out(map(objects.node, ("n1", "n2")), [(objects.deployment("web", 2), ["n2"])])
        recorded.save(cluster, "kubeflow-half-started")
        ran_before = outcomes.running_apps(cluster)
        [plan] = cluster.plans()
        cluster.kubelet.behave(never_stops=everybody)

        run = cluster.start_defrag("run", "--once")
        send_rivals_while_victims_stop(cluster, objects.TOLERATE_ALL)

        assert run.wait() == 0
        assert_none_has_ended(cluster)
        assert (plan["gang"]["kind"], plan["evictions"]) == ("PyTorchJob", 2)
        outcomes.assert_carried_out(cluster, plan, {**ran_before, GANG: 2})


def test_a_deadlock_is_broken_across_a_kill_and_the_loser_is_resumed_once_its_pods_are_gone(cluster):
    with operators.training_operator(cluster):
        winner = training_job("a", {"Master": (1, 8), "Worker": (1, 8)}, restart_policy="Never")
        loser = training_job("b", {"Master": (1, 8), "Worker": (3, 4)}, restart_policy="Never")
        start(cluster, winner, {"master-0": "n1"})
        start(cluster, loser, {"master-0": "n2", "worker-0": "n3"})
        cluster.create(objects.node("n1"), objects.node("n2"), objects.node("n3", 4))
        cluster.wait_until_refused("a")
        cluster.wait_until_refused("b", 2)
        recorded.save(cluster, "kubeflow-deadlock")
        cluster.kubelet.behave(never_stops=lambda pod: pod["spec"]["nodeName"] == "n3")

        assert kill_after(cluster, 1, PATCHED_OWNER, "--break-deadlocks")
        run = cluster.start_defrag("run", "--once", "--break-deadlocks")
        wait_for(lambda: outcomes.phases(cluster) == ["Succeeded"])
        cluster.kubelet.behave(stop_delay=2)

        assert run.wait() == 0
        assert_none_has_ended(cluster)
        cluster.wait_until_running("a", 2)
        wait_for(lambda: len(cluster.pods("b")) == 4 and not stopping(cluster))
        assert (is_suspended(cluster, "b"), outcomes.evicted(cluster)) == (False, [])
        outcomes.assert_nothing_reserved(cluster)


def test_an_elastic_job_shrinks_across_a_kill_and_is_restored(cluster):
    metric = {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}
    policy = {"minReplicas": 2, "maxReplicas": 6, "metrics": [{"type": "Resource", "resource": metric}]}
    with operators.training_operator(cluster):
        fill(cluster, training_job("torch", {"Worker": (4, 2)}, elasticPolicy=policy))
        spec = cluster.api.get(PYTORCH, "torch")["spec"]
        scenarios.submit(cluster, gpus=4)
        recorded.save(cluster, "kubeflow-elastic")
        cluster.kubelet.behave(stop_delay=1)

        assert shrink_across_a_kill(cluster, "torch") == {"torch-worker-2", "torch-worker-3"}
        finish(cluster, GANG)
        cluster.defrag("run", "--once")

        cluster.wait_until_running("torch", 4)
        assert cluster.api.get(PYTORCH, "torch")["spec"] == spec
        assert_owed_nothing(cluster, PYTORCH, "torch")
        assert_none_has_ended(cluster)


def straddling(cluster):
    """A pod that failed would fail the job, and one that succeeded could end it."""
    job = training_job("old", {"Master": (1, 4), "Worker": (1, 4)}, restart_policy="Never")
    start(cluster, marked(job, RESTART), {"master-0": "n1", "worker-0": "n2"})
    cluster.create(objects.node("n1"), objects.node("n2"))
    scenarios.submit(cluster, gpus=8)


def test_a_job_moves_whole_although_its_pods_exit_0(cluster):
    with operators.training_operator(cluster):
        straddling(cluster)
        recorded.save(cluster, "kubeflow-straddling")
        cluster.kubelet.behave(stop_delay=1, exits_0=everybody)

        assert restart_across_a_kill(cluster, PYTORCH)["spec"]["runPolicy"]["suspend"]

        assert_none_has_ended(cluster)


def test_release_frees_the_nodes_at_once_but_resumes_a_job_only_when_its_pods_are_gone(cluster):
    def release():
        process = cluster.start(DEFRAG, "release", "--kubeconfig", cluster.kubeconfig)
        return process.wait(), is_suspended(cluster, "old")

    with operators.training_operator(cluster):
        straddling(cluster)
        cluster.kubelet.behave(never_stops=everybody)
        assert kill_after(cluster, 1, PATCHED_OWNER)
        wait_for(lambda: len(stopping(cluster)) == 2)

        early = release()
        outcomes.assert_nothing_reserved(cluster)
        cluster.kubelet.behave(stop_delay=1)
        wait_for(lambda: not stopping(cluster))

        assert_none_has_ended(cluster)
        assert (early, release()) == ((1, True), (0, False))
        cluster.wait_until_running("old", 2)
