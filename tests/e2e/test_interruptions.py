"""Things that happen to a migration between its first eviction and its end."""

import signal

import pytest

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_rivals import send_rivals_while_victims_stop
from tests.plane.kubelet import everybody
from tests.plane.waiting import wait_for

FENCE = "gpu-defrag-fence"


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


def delete_the_gang(cluster):
    cluster.api.delete("Job", GANG)


def add_a_node_for_the_gang(cluster):
    cluster.create(objects.node("n4"))
    cluster.wait_until_running(GANG)


def delete_the_slot(cluster):
    cluster.api.delete("Node", "n1")


def cordon_the_next_home(cluster):
    cluster.api.patch("Node", "n2", {"spec": {"unschedulable": True}})


def close_a_budget(cluster):
    cluster.create(objects.budget("large", {"app": "large"}, allowed=0))


def opt_the_next_victim_out(cluster):
    [large] = cluster.pods("large")
    never = {"metadata": {"annotations": {"gpu-defrag.dev/move": "never"}}}
    cluster.api.patch("Pod", large["metadata"]["name"], never)


def assert_ended_after_the_first_wave(cluster, reason):
    [record] = cluster.api.list("MigrationPlan")
    assert (record["status"]["phase"], record["status"]["reason"]) == ("Aborted", reason)
    assert [pod.split("-")[0] for pod in outcomes.evicted(cluster)] == ["ml/small"]
    outcomes.assert_nothing_reserved(cluster)
    cluster.wait_until_running("small")


@pytest.mark.parametrize(
    ("change", "reason", "status"),
    [
        (delete_the_gang, "GangGone", 0),
        (add_a_node_for_the_gang, "NotNeeded", 0),
        (delete_the_slot, "NodeGone", 1),
        (cordon_the_next_home, "NodeCordoned", 1),
        (opt_the_next_victim_out, "MarkedNever", 1),
    ],
)
def test_a_change_between_two_waves_spares_the_second(cluster, change, reason, status):
    scenarios.chain(cluster)
    run = start_and_hold_the_victims(cluster)
    cluster.wait_until_running("small")

    change(cluster)
    cluster.kubelet.behave()

    assert run.wait() == status
    assert_ended_after_the_first_wave(cluster, reason)


def test_a_budget_that_closes_is_waited_for_until_the_deadline(cluster):
    scenarios.chain(cluster, terminationGracePeriodSeconds=1)
    run = start_and_hold_the_victims(cluster, "--startup-allowance", "6s")

    close_a_budget(cluster)
    cluster.kubelet.behave()

    assert run.wait() == 1
    assert_ended_after_the_first_wave(cluster, "TimedOut")
    assert "ml/large" in cluster.api.list("MigrationPlan")[0]["status"]["message"]


def test_a_victim_that_never_stops_is_not_forced(cluster):
    scenarios.chain(cluster, terminationGracePeriodSeconds=1)

    assert start_and_hold_the_victims(cluster, "--startup-allowance", "4s").wait() == 1

    assert_ended_after_the_first_wave(cluster, "TimedOut")
    assert len(cluster.pods("small")) == 2


def test_deleting_the_plan_releases(cluster):
    scenarios.chain(cluster)
    run = start_and_hold_the_victims(cluster)

    cluster.api.delete("MigrationPlan")

    assert run.wait() == 0
    assert len(outcomes.evicted(cluster)) == 1
    outcomes.assert_nothing_reserved(cluster)


def test_our_taint_is_put_back_and_the_marks_of_others_stay(cluster):
    scenarios.chain(cluster)
    marks = {
        "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
        "karpenter.sh/do-not-disrupt": "false",
    }
    theirs = [{"key": "example.com/old-driver", "effect": "PreferNoSchedule"}]
    cluster.api.patch("Node", "n1", {"metadata": {"annotations": marks}})
    run = start_and_hold_the_victims(cluster)

    cluster.api.patch("Node", "n1", {"spec": {"taints": theirs}})
    wait_for(lambda: len(cluster.api.get("Node", "n1")["spec"]["taints"]) == 2)
    cluster.kubelet.behave()

    assert run.wait() == 0
    node = cluster.api.get("Node", "n1")
    assert (node["spec"]["taints"], node["metadata"]["annotations"]) == (theirs, marks)
    assert outcomes.phases(cluster) == ["Succeeded"]


@pytest.fixture
def unfenced(cluster):
    for kind in ("ValidatingAdmissionPolicyBinding", "ValidatingAdmissionPolicy"):
        cluster.api.delete(kind, FENCE)
    yield cluster
    cluster.plane.install()


def test_without_the_fence_only_plain_pods_are_planned_for(unfenced):
    cluster = unfenced
    scenarios.simple(cluster)
    cluster.create(objects.pod("tolerant", 8, tolerations=objects.TOLERATE_ALL, labels={"app": "tolerant"}))
    cluster.wait_until_refused("tolerant")

    run = cluster.defrag("run", "--once")

    assert "fence_missing" in run.stderr
    assert "NoFence" in run.stderr
    assert outcomes.phases(cluster) == []

    cluster.api.delete("Pod", "tolerant")
    outcomes.plan_and_run(cluster)


def test_a_reinstalled_fence_holds_the_slot_when_every_pod_tolerates_every_taint(unfenced):
    cluster = unfenced
    scenarios.fragment(cluster, scenarios.SIMPLE, tolerations=objects.TOLERATE_ALL)
    cluster.create(objects.job(GANG, 4, tolerations=objects.TOLERATE_ALL))
    cluster.wait_until_refused(GANG)
    ran_before = outcomes.running_apps(cluster)
    cluster.plane.install()
    [plan] = cluster.plans()

    run = start_and_hold_the_victims(cluster)
    send_rivals_while_victims_stop(cluster, objects.TOLERATE_ALL)

    assert run.wait() == 0
    outcomes.assert_carried_out(cluster, plan, ran_before)
