"""Running gangs that are suspended and resumed, under the real Job controller."""

import pytest

from defrag import keys
from tests import objects
from tests.disruption.jobs import RESTART, marked
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_rivals import send_rivals_while_victims_stop
from tests.plane.cluster import DEFRAG
from tests.plane.kubelet import everybody
from tests.plane.waiting import wait_for

PATCHED_JOB = "PATCH /apis/batch/v1/.*/jobs/"


def gang(name, gpus, marks=None):
    """Losing one pod would fail it."""
    return marked(objects.job(name, gpus, 2, indexed=True, job_spec={"backoffLimit": 0}), marks or {})


def straddling(cluster):
    cluster.lay_out([objects.node("n1"), objects.node("n2")], [(gang("old", 4, RESTART), ["n1", "n2"])])
    scenarios.submit(cluster, gpus=8)


def assert_resumed_unharmed(cluster, name):
    job = cluster.api.get("Job", name)
    assert (job["spec"]["suspend"], job["status"].get("failed", 0)) == (False, 0)
    assert keys.SUSPENDED_BY not in job["metadata"].get("labels", {})
    assert outcomes.evicted(cluster) == []
    outcomes.assert_nothing_reserved(cluster)


def test_a_gang_moves_whole_while_rivals_arrive(cluster):
    straddling(cluster)
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    send_rivals_while_victims_stop(cluster, objects.TOLERATE_ALL)

    assert (run.wait(), outcomes.phases(cluster)) == (0, ["Succeeded"])
    outcomes.assert_all_run(cluster, {GANG: 1, "old": 2})
    assert_resumed_unharmed(cluster, "old")


def test_the_next_process_resumes_a_gang_that_a_killed_one_suspended(cluster):
    straddling(cluster)
    assert kill_after(cluster, 1, PATCHED_JOB)
    assert cluster.api.get("Job", "old")["spec"]["suspend"]

    cluster.defrag("run", "--once")

    assert outcomes.phases(cluster) == ["Succeeded"]
    outcomes.assert_all_run(cluster, {GANG: 1, "old": 2})
    assert_resumed_unharmed(cluster, "old")


@pytest.mark.parametrize("record", ["kept", "deleted"])
def test_release_resumes_a_suspended_gang(cluster, record):
    straddling(cluster)
    assert kill_after(cluster, 1, PATCHED_JOB)
    if record == "deleted":
        cluster.api.delete("MigrationPlan")

    assert cluster.start(DEFRAG, "release", "--kubeconfig", cluster.kubeconfig).wait() == 0

    assert_resumed_unharmed(cluster, "old")


def test_a_deadlock_is_broken_across_a_kill(cluster):
    cluster.lay_out(
        [objects.node("n1"), objects.node("n2")], [(gang("a", 8), ["n1"]), (gang("b", 8), ["n2"])]
    )
    wait_for(lambda: len(cluster.pods()) == 4)
    cluster.defrag("run", "--once")
    assert outcomes.phases(cluster) == []

    assert kill_after(cluster, 1, PATCHED_JOB, "--break-deadlocks")
    cluster.defrag("run", "--once", "--break-deadlocks")

    [record] = cluster.api.list("MigrationPlan")
    winner = record["spec"]["gang"]["name"]
    [loser] = {"a", "b"} - {winner}
    assert record["status"]["phase"] == "Succeeded"
    cluster.wait_until_running(winner, 2)
    cluster.wait_until_refused(loser, 2)
    assert_resumed_unharmed(cluster, loser)
