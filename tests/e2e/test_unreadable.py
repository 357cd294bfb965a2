"""Odd objects that the API server accepts stop no command, and no other plan."""

import json

from defrag import keys
from tests import objects
from tests.e2e import outcomes, scenarios
from tests.plane.cluster import DEFRAG
from tests.plane.kubelet import everybody
from tests.plane.waiting import wait_for


def empty_plan(name, **options):
    return objects.resource(
        f"{keys.GROUP}/v1alpha1", "MigrationPlan", name, **{"spec": {}, "status": {}} | options
    )


def test_a_daemon_works_around_odd_objects_and_names_each_once(cluster):
    scenarios.fragment(cluster, scenarios.SIMPLE)
    cluster.create(empty_plan("empty"))
    daemon = cluster.start_defrag("run", "--interval", "1s")
    wait_for(lambda: "lease_taken" in daemon.stderr)

    cluster.create(objects.pod("vast", 0, memory="1e30", nodeSelector={"pool": "none"}))
    scenarios.submit(cluster, gpus=4)

    cluster.wait_until_running(scenarios.GANG)
    wait_for(lambda: "plan_ended" in daemon.stderr)
    assert daemon.stderr.count("object_unreadable") == 2
    assert "cycle_failed" not in daemon.stderr


def test_release_takes_down_the_fence_of_a_plan_that_cannot_be_read(cluster):
    cluster.create(
        objects.node("n1"), empty_plan("odd", labels={keys.ACTIVE: "true"}, status={"fence": {"n1": []}})
    )
    access = ("--kubeconfig", cluster.kubeconfig, "-o", "json")

    status, release = (cluster.start(DEFRAG, command, *access) for command in ("status", "release"))

    assert (status.wait(), release.wait()) == (0, 0)
    assert json.loads(status.stdout)["migrations"] == []
    outcomes.assert_nothing_reserved(cluster)
    cluster.create(objects.pod("newcomer", 1, labels={"app": "newcomer"}))
    cluster.wait_until_running("newcomer")


def test_a_node_that_becomes_unreadable_in_the_middle_of_a_plan_is_still_released(cluster):
    scenarios.chain(cluster)
    cluster.kubelet.behave(never_stops=everybody)
    run = cluster.start_defrag("run", "--once")
    wait_for(lambda: outcomes.evicted(cluster), "the first eviction")

    absurd = {"status": {"allocatable": {"memory": "1e30"}}}
    cluster.api.request(
        "PATCH", "/api/v1/nodes/n1/status", absurd, {"Content-Type": "application/merge-patch+json"}
    )

    assert run.wait() == 1
    assert len(outcomes.evicted(cluster)) == 1
    outcomes.assert_nothing_reserved(cluster)
