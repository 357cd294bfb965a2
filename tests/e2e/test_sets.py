"""JobSet and LeaderWorkerSet, which make a gang's pods in stages."""

import pytest

from defrag import keys
from tests import objects, recorded
from tests.disruption.jobs import RESTART
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_rivals import send_rivals_while_victims_stop
from tests.plane import jobset, leaderworkerset
from tests.plane.kubelet import everybody
from tests.plane.waiting import wait_for
from tests.workloads import sets
from tests.workloads.frameworks import racks


@pytest.fixture
def jobsets(cluster, tmp_path):
    with jobset.running(cluster, tmp_path):
        yield


@pytest.fixture
def groups(cluster, tmp_path):
    with leaderworkerset.running(cluster, tmp_path):
        yield


def fragment_two_racks(cluster):
    """No node is free. Rack a is emptied by two evictions, and rack b by no fewer than three."""
    layout = {"a1": [1], "a2": [1], "b1": [2, 2], "b2": [4]}
    placed = [
        (objects.deployment(f"{node}-{index}", gpus), [node])
        for node, sizes in layout.items()
        for index, gpus in enumerate(sizes)
    ]
    cluster.lay_out(racks(a=["a1", "a2"], b=["b1", "b2"]), placed)


def nodes_of(cluster, app):
    return sorted(pod["spec"]["nodeName"] for pod in cluster.pods(app))


def assert_unharmed(cluster, name):
    """Neither the JobSet nor one of its Jobs has counted a restart or a failure."""
    stored = cluster.api.get(sets.JOBSET, name)
    assert not stored["spec"].get("suspend")
    assert keys.SUSPENDED_BY not in stored["metadata"].get("labels", {})
    assert not {"restarts", "terminalState"} & {
        key for key, value in stored.get("status", {}).items() if value
    }
    assert {job["status"].get("failed", 0) for job in cluster.api.list("Job")} == {0}


def start_among_rivals(cluster, gang, name):
    fragment_two_racks(cluster)
    ran_before = outcomes.running_apps(cluster)
    cluster.create(gang)
    [leader] = cluster.wait_until_refused(GANG)
    [plan] = cluster.plans()
    recorded.save(cluster, name)
    assert "podAntiAffinity" in leader["spec"]["affinity"]
    assert (len(cluster.pods(GANG)), len(plan["placements"]), plan["evictions"]) == (1, 2, 2)
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    send_rivals_while_victims_stop(cluster, objects.TOLERATE_ALL)

    assert run.wait() == 0
    outcomes.assert_carried_out(cluster, plan, ran_before)
    assert nodes_of(cluster, GANG) == ["a1", "a2"]
    assert [pod["spec"].get("nodeSelector") for pod in cluster.pods(GANG)] == [None, {"rack": "a"}]


def test_an_exclusive_job_keeps_its_rack_from_rivals_until_its_followers_are_made(cluster, jobsets):
    gang = sets.jobset(GANG, sets.role("work", 8, pods=2), annotations=sets.RACK_PER_JOB)

    start_among_rivals(cluster, gang, "jobset-exclusive")

    assert_unharmed(cluster, GANG)


def test_an_exclusive_group_keeps_its_rack_from_rivals_until_its_workers_are_made(cluster, groups):
    gang = sets.leader_worker_set(GANG, 8, size=2, annotations=sets.RACK_PER_GROUP)

    start_among_rivals(cluster, gang, "leaderworkerset-exclusive")


def test_a_jobset_that_starts_in_order_finds_room_held_for_its_second_job(cluster, jobsets):
    scenarios.fragment(cluster, {"n1": [1], "n2": [1], "n3": [3, 3]})
    ran_before = outcomes.running_apps(cluster)
    cluster.create(sets.jobset(GANG, sets.role("first", 8), sets.role("then", 8), **sets.IN_ORDER))
    cluster.wait_until_refused(GANG)
    [plan] = cluster.plans()
    recorded.save(cluster, "jobset-in-order")
    cluster.kubelet.behave(never_ready=lambda pod: pod["metadata"]["labels"]["app"] == GANG)

    run = cluster.start_defrag("run", "--once")
    wait_for(lambda: cluster.pods(GANG)[0]["status"]["phase"] == "Running")
    cluster.create(objects.pod("rival", labels={"app": "rival"}, tolerations=objects.TOLERATE_ALL))
    cluster.wait_until_refused("rival")
    cluster.kubelet.behave()

    assert run.wait() == 0
    assert (plan["gang"]["kind"], plan["evictions"]) == ("JobSet", 2)
    outcomes.assert_carried_out(cluster, plan, ran_before)
    assert_unharmed(cluster, GANG)


def test_an_exclusive_jobset_restarts_whole_in_another_rack_across_a_kill(cluster, jobsets):
    old = sets.jobset("old", sets.role("work", 4, pods=2), annotations=sets.RACK_PER_JOB | RESTART)
    cluster.create(*racks(a=["a1"]), old)
    cluster.wait_until_running("old", 2)
    cluster.create(*(objects.node(name, 4, labels={"rack": "b"}) for name in ("b1", "b2")))
    scenarios.submit(cluster, gpus=8)
    recorded.save(cluster, "jobset-restart")

    assert kill_after(cluster, 1, r"PATCH /apis/.*/jobsets/[^?]*$")
    assert cluster.api.get(sets.JOBSET, "old")["spec"]["suspend"]
    cluster.defrag("run", "--once")

    assert (outcomes.phases(cluster), outcomes.evicted(cluster)) == (["Succeeded"], [])
    outcomes.assert_all_run(cluster, {GANG: 1, "old": 2})
    assert nodes_of(cluster, "old") == ["b1", "b2"]
    assert_unharmed(cluster, "old")
    outcomes.assert_nothing_reserved(cluster)


def test_a_group_whose_workers_wait_for_a_ready_leader_starts_across_a_kill(cluster, groups):
    scenarios.fragment(cluster, {"n1": [1], "n2": [1], "n3": [3, 3]})
    ran_before = outcomes.running_apps(cluster)
    cluster.create(sets.leader_worker_set(GANG, 8, size=2, startupPolicy="LeaderReady"))
    cluster.wait_until_refused(GANG)
    [plan] = cluster.plans()

    assert kill_after(cluster, 1, f"/pods/{GANG}-0(/binding)?$")
    cluster.defrag("run", "--once")

    assert plan["evictions"] == 2
    outcomes.assert_carried_out(cluster, plan, ran_before)
