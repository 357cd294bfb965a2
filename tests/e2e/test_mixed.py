"""Plans that stop pods in several ways at once, across a kill."""

import pytest

from tests import objects
from tests.disruption.jobs import ELASTIC, RESTART, marked
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_restarts import assert_resumed_unharmed
from tests.e2e.test_shrinks import PATCHED_OWNER, assert_owed_nothing, finish, ray, ray_sizes
from tests.plane import operators


@pytest.mark.parametrize("writes", [pytest.param(1, id="shrunk"), pytest.param(2, id="suspended")])
def test_one_plan_shrinks_a_job_restarts_a_gang_and_moves_a_replica(cluster, writes):
    old, both = marked(objects.job("old", 3, 2, indexed=True), RESTART), ["n1", "n2"]
    with operators.kuberay(cluster):
        cluster.lay_out(map(objects.node, both), [(old, both), (objects.deployment("web", 1, 2), both)])
        cluster.create(marked(ray(minimum=0), ELASTIC))
        cluster.wait_until_running("ray", 5)
        scenarios.submit(cluster, gpus=8)

        assert kill_after(cluster, writes, PATCHED_OWNER)
        cluster.defrag("run", "--once")

        assert (outcomes.phases(cluster), len(outcomes.evicted(cluster))) == (["Succeeded"], 1)
        outcomes.assert_all_run(cluster, {GANG: 1, "old": 2, "web": 2, "ray": 1})
        outcomes.assert_nothing_reserved(cluster)
        assert "failed" not in cluster.api.get("batch/v1/Job", "old")["status"]

        finish(cluster, GANG)
        cluster.defrag("run", "--once")
        cluster.wait_until_running("ray", 5)
        assert_owed_nothing(cluster, operators.RAY, "ray")
        assert ray_sizes(cluster) == (4, 10)


def test_a_deadlock_is_broken_with_the_help_of_a_shrink(cluster):
    gangs = [(objects.job(name, 8, 3, indexed=True), [home]) for name, home in (("a", "n1"), ("b", "n2"))]
    with operators.kuberay(cluster):
        nodes = map(objects.node, ("n1", "n2", "n3"))
        cluster.lay_out(nodes, [*gangs, (marked(ray(minimum=0), ELASTIC), ["n3"] * 5)])

        assert kill_after(cluster, 1, PATCHED_OWNER, "--break-deadlocks")
        cluster.defrag("run", "--once", "--break-deadlocks")

        [record] = cluster.api.list("MigrationPlan")
        winner = record["spec"]["gang"]["name"]
        [loser] = {"a", "b"} - {winner}
        assert record["status"]["phase"] == "Succeeded"
        outcomes.assert_all_run(cluster, {winner: 3, "ray": 1})
        outcomes.assert_nothing_reserved(cluster)
        assert_resumed_unharmed(cluster, loser)
