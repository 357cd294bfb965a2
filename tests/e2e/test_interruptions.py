"""Things that happen to a migration between its first eviction and its end."""

import signal

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.plane.kubelet import everybody
from tests.plane.waiting import wait_for


def start_and_hold_the_victims(cluster, *flags):
    cluster.kubelet.behave(never_stops=everybody)
    run = cluster.start_defrag("run", "--once", *flags)
    wait_for(lambda: outcomes.evicted(cluster), "the first eviction")
    return run


def test_ctrl_c_releases(cluster):
    scenarios.simple(cluster)
    run = start_and_hold_the_victims(cluster)

    run.signal(signal.SIGINT)

    assert run.wait() == 130
    assert outcomes.phases(cluster) == ["Aborted"]
    outcomes.assert_nothing_reserved(cluster)


def test_a_lone_pod_that_is_made_anew_inherits_the_slot(cluster):
    scenarios.fragment(cluster, scenarios.SIMPLE)
    cluster.create(objects.deployment(GANG, 4))
    [first] = cluster.wait_until_refused(GANG)
    run = start_and_hold_the_victims(cluster)

    cluster.api.delete("Pod", first["metadata"]["name"])
    cluster.wait_until_refused(GANG)
    cluster.kubelet.behave()

    assert run.wait() == 0
    assert outcomes.phases(cluster) == ["Succeeded"]
    cluster.wait_until_running(GANG)


def test_a_victim_that_is_never_replaced_fails_the_plan(cluster):
    scenarios.simple(cluster, objects.stateful_set, terminationGracePeriodSeconds=1)
    run = start_and_hold_the_victims(cluster, "--startup-allowance", "8s")

    cluster.create(
        objects.resource("v1", "ResourceQuota", "none", namespace="ml", spec={"hard": {"pods": 0}})
    )
    wait_for(lambda: cluster.api.get("ResourceQuota", "none")["status"].get("used"))
    cluster.kubelet.behave()

    assert run.wait() == 1
    assert "has no node" in cluster.api.list("MigrationPlan")[0]["status"]["message"]
    outcomes.assert_nothing_reserved(cluster)
