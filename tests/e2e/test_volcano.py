"""Plans carried out under Volcano, real or stood in for: see `tests.plane.volcano`."""

import pytest

from tests import objects, recorded
from tests.disruption.jobs import ELASTIC, marked
from tests.e2e import outcomes
from tests.e2e.scenarios import GANG, SIMPLE
from tests.e2e.test_crashes import kill_after
from tests.objects import TOLERATE_ALL
from tests.offline import codes
from tests.plane import volcano
from tests.plane.kubelet import condition, everybody
from tests.plane.proxy import EVICTION
from tests.plane.waiting import wait_for

RIVALS = 3
PINNED = {"gpu-defrag.dev/move": "never"}


@pytest.fixture(scope="module", autouse=True)
def scheduler(plane, tmp_path_factory):
    with volcano.running(plane, tmp_path_factory.mktemp("volcano")):
        yield


@pytest.fixture(autouse=True)
def no_stale_groups(cluster):
    yield
    volcano.forget_groups(cluster.api)


def fragment(cluster, layout, workload=volcano.deployment, **options):
    placed = [
        (workload(f"{node}-{index}", gpus, **options), [node])
        for node, sizes in layout.items()
        for index, gpus in enumerate(sizes)
    ]
    volcano.lay_out(cluster, [objects.node(node) for node in layout], placed)


def submit(cluster, job):
    cluster.create(job)
    pods = cluster.wait_until_refused(job["metadata"]["name"], job["spec"]["minAvailable"])
    assert {pod["spec"]["schedulerName"] for pod in pods} == {"volcano"}


def uids(cluster):
    return {
        f"{objects.NAMESPACE}/{pod['metadata']['name']}": pod["metadata"]["uid"] for pod in cluster.pods()
    }


def assert_unharmed(cluster, before, stopped):
    """No pod but those that were to stop has gone, and no Job has counted a failure or a retry."""
    now = uids(cluster).items()
    assert {name for name, uid in before.items() if (name, uid) not in now} <= set(stopped)
    for job in cluster.api.list(volcano.JOB):
        status = job.get("status", {})
        assert not any(status.get(count) for count in ("failed", "succeeded", "retryCount")), status


def assert_volcano_can_fill_the_rest(cluster):
    """Our bindings, and those that the fence refused, have left no room taken in Volcano's accounts."""
    cluster.create(volcano.deployment("filler", 1, sum(outcomes.free_gpus(cluster).values())))
    wait_for(lambda: set(outcomes.free_gpus(cluster).values()) == {0}, "every GPU to be in use")


def test_a_job_gets_the_last_four_gpus_although_surges_take_them_and_its_quota_meanwhile(cluster):
    volcano.create_queues(cluster, volcano.queue("team", gpus=24))
    fragment(cluster, SIMPLE, queue="team")
    submit(cluster, volcano.job(GANG, 4, queue="team"))
    recorded.save(cluster, "volcano-fragmented")
    before = uids(cluster)
    cluster.kubelet.behave(start_delay=2, stop_delay=2)  # Volcano looks once a second.

    plan = outcomes.plan_and_run(cluster)

    assert [move["method"] for move in plan["moves"]] == ["surge", "surge"]
    assert_unharmed(cluster, before, outcomes.evicted(cluster))


def test_a_gang_gets_two_of_eight_nodes_across_a_kill(cluster):
    """Each node has one GPU free. During the surges Volcano counts too few for one pod of the gang."""
    names = [f"n{index}" for index in range(1, 9)]
    placed = [(volcano.deployment(app, 1, len(names)), names) for app in ("a", "b", "c")]
    volcano.lay_out(cluster, [objects.node(name, 4) for name in names], placed)
    submit(cluster, volcano.job(GANG, 4, pods=2))
    cluster.kubelet.behave(start_delay=2)
    before, ran_before = uids(cluster), outcomes.running_apps(cluster)
    [plan] = cluster.plans()

    assert kill_after(cluster, 1, EVICTION)
    cluster.defrag("run", "--once")

    outcomes.assert_carried_out(cluster, plan, ran_before)
    assert plan["evictions"] == 6
    assert_unharmed(cluster, before, outcomes.evicted(cluster))


def send_rivals_while_victims_stop(cluster, tolerations):
    wait_for(lambda: any("deletionTimestamp" in pod["metadata"] for pod in cluster.pods()), "an eviction")
    cluster.create(volcano.deployment("rival", 1, RIVALS, tolerations=tolerations))
    wait_for(
        lambda: sum(bool(condition(pod, "PodScheduled")) for pod in cluster.pods("rival")) == RIVALS,
        "the scheduler to try every rival",
    )
    cluster.kubelet.behave(stop_delay=2)


@pytest.mark.parametrize(
    ("victims", "rivals"),
    [(TOLERATE_ALL, []), ([], TOLERATE_ALL)],
    ids=["tolerant-victims", "tolerant-rivals"],
)
def test_the_gang_gets_two_nodes_and_every_victim_a_home(cluster, victims, rivals):
    placed = [
        (volcano.deployment("serve", 2, tolerations=victims), ["n1"]),
        # Volcano can drop a new Job that has the name of one that was just deleted.
        (volcano.job("tolerant" if victims else "tune", 2, tolerations=victims), ["n2"]),
        (volcano.deployment("large", 4, 2, annotations=PINNED), ["n3", "n4"]),
    ]
    volcano.lay_out(cluster, [objects.node(f"n{index}") for index in range(1, 5)], placed)
    submit(cluster, volcano.job(GANG, 8, pods=2))
    before, ran_before = uids(cluster), outcomes.running_apps(cluster)
    [plan] = cluster.plans()
    assert (plan["verdict"], len(plan["moves"])) == ("planned", 2), plan["reasons"]
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    send_rivals_while_victims_stop(cluster, rivals)

    assert run.wait(60) == 0
    outcomes.assert_carried_out(cluster, plan, ran_before)
    assert_unharmed(cluster, before, outcomes.evicted(cluster))
    assert_volcano_can_fill_the_rest(cluster)


def test_a_job_lends_a_worker_to_its_own_full_queue_across_a_kill_and_gets_it_back(cluster):
    elastic = marked(volcano.job("elastic", 2, 4), ELASTIC)
    elastic["spec"]["minAvailable"] = elastic["spec"]["tasks"][0]["minAvailable"] = 2
    placed = [(elastic, ["n1"] * 4), (volcano.deployment("large", 8, annotations=PINNED), ["n2"])]
    volcano.lay_out(cluster, [objects.node("n1"), objects.node("n2")], placed)
    submit(cluster, volcano.job(GANG, 2))
    recorded.save(cluster, "volcano-elastic")
    before = uids(cluster)

    assert kill_after(cluster, 1, r"PATCH /apis/.*/jobs/[^?]*$")
    cluster.defrag("run", "--once")

    cluster.wait_until_running(GANG)
    assert (outcomes.phases(cluster), outcomes.evicted(cluster)) == (["Succeeded"], [])
    outcomes.assert_nothing_reserved(cluster)
    assert_unharmed(cluster, before, ["ml/elastic-worker-3"])

    cluster.api.delete(volcano.JOB, GANG)
    cluster.api.delete("Pod", f"{GANG}-worker-0")
    wait_for(lambda: not cluster.pods(GANG))
    cluster.defrag("run", "--once")

    cluster.wait_until_running("elastic", 4)
    assert_unharmed(cluster, before, ["ml/elastic-worker-3", f"ml/{GANG}-worker-0"])


def test_gangs_over_their_queues_capability_or_share_cause_no_eviction(cluster):
    """`team` wants 20 of 32 GPUs and `default` 20, so each gets 16. That covers one pod of the gang."""
    volcano.create_queues(cluster, volcano.queue("team"), volcano.queue("small", gpus=8))
    fragment(cluster, {f"n{index}": [1] for index in range(1, 5)}, queue="team")
    submit(cluster, volcano.job(GANG, 8, pods=2, queue="team"))
    cluster.create(volcano.deployment("stuck", 4, 5, nodeSelector={"pool": "absent"}))
    cluster.wait_until_refused("stuck", 5)
    cluster.create(volcano.job("capped", 8, pods=2, queue="small"))
    wait_for(lambda: len(cluster.api.list(volcano.POD_GROUP)) == 7)
    recorded.save(cluster, "volcano-shares")

    plans = {plan["gang"]["name"]: plan for plan in cluster.plans()}
    cluster.defrag("run", "--once")

    assert codes(plans[GANG]) == codes(plans["capped"]) == ["Quota"]
    assert outcomes.evicted(cluster) == outcomes.phases(cluster) == []


def test_a_job_that_would_not_be_admitted_again_stays(cluster):
    """Another scheduler's pod takes room that Volcano had counted on when it admitted the waiting jobs."""
    placed = [
        (volcano.job("tune", 2), ["n1"]),
        (volcano.deployment("serve", 2, annotations=PINNED), ["n2"]),
    ]
    volcano.lay_out(cluster, [objects.node("n1"), objects.node("n2")], placed)
    submit(cluster, volcano.job(GANG, 8))
    submit(cluster, volcano.job("stuck", 4, nodeSelector={"pool": "absent"}))
    cluster.create(objects.pod("other", 4, "n2", labels={"app": "other"}))
    cluster.wait_until_running("other")
    recorded.save(cluster, "volcano-overcommitted")
    cluster.kubelet.behave(stop_delay=2)

    cluster.defrag("run", "--once")

    assert outcomes.evicted(cluster) == outcomes.phases(cluster) == []
    cluster.api.delete(volcano.JOB, "stuck")
    for group in cluster.api.list(volcano.POD_GROUP):
        if group["metadata"]["name"].startswith("stuck"):
            cluster.api.delete(volcano.POD_GROUP, group["metadata"]["name"])
    cluster.api.delete("Pod", "stuck-worker-0")
    assert outcomes.plan_and_run(cluster)["evictions"] == 1
