"""Gangs that are restarted through Kueue, across a kill."""

from defrag import keys
from tests import kueue_objects as kueue
from tests.disruption.jobs import RESTART, marked
from tests.e2e import outcomes
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_kueue import submit
from tests.plane import kueue as manager


def restart_across_a_kill(cluster, kind):
    """Returns the object of that kind as the killed process left it."""
    assert kill_after(cluster, 1, rf"PATCH /apis/.*/{kind.rpartition('/')[2].lower()}s/[^?]*$")
    [suspended] = cluster.api.list(kind, labelSelector=keys.SUSPENDED_BY)

    cluster.defrag("run", "--once")

    assert (outcomes.phases(cluster), outcomes.evicted(cluster)) == (["Succeeded"], [])
    assert cluster.api.list(kind, labelSelector=keys.SUSPENDED_BY) == []
    outcomes.assert_all_run(cluster, {GANG: 1, "old": 2})
    outcomes.assert_nothing_reserved(cluster)
    return suspended


def test_kueue_admits_a_gang_again_in_another_rack(cluster, tmp_path):
    job = marked(kueue.job("old", 2, pods=2), RESTART)
    job["spec"]["backoffLimit"] = 0
    with manager.running(cluster, tmp_path):
        cluster.create(kueue.node("n1"), *kueue.queues(), job)
        cluster.wait_until_running("old", 2)
        cluster.create(kueue.node("n2", "r2", gpus=2), kueue.node("n3", "r3", gpus=2))
        cluster.create(kueue.node("n4", "r3", gpus=2))
        submit(cluster, GANG, 8)

        assert restart_across_a_kill(cluster, manager.WORKLOAD)["spec"]["active"] is False

        assert {pod["spec"]["nodeName"] for pod in cluster.pods("old")} == {"n3", "n4"}
        assert "failed" not in cluster.api.get("batch/v1/Job", "old")["status"]
