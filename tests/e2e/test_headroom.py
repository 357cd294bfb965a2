"""Keeping slots free, by compaction and with placeholders, on the real API server and scheduler."""

import json

import pytest

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.test_crashes import kill_after
from tests.plane.autoscaler import Autoscaler, changes, ours, remove_ours
from tests.plane.client import ApiError
from tests.plane.cluster import is_refused, is_running
from tests.plane.control_plane import HOME
from tests.plane.kubelet import everybody
from tests.plane.proxy import EVICTION
from tests.plane.waiting import wait_for

HOLD = ("--placeholder-image", "example.com/pause")


@pytest.fixture(autouse=True)
def _no_placeholders_left(cluster):
    yield
    remove_ours(cluster)


def placeholders(cluster, test, count):
    return wait_for(lambda: len(found := [p for p in ours(cluster, "Pod") if test(p)]) == count and found)


def test_a_slot_is_opened_beside_a_free_one_despite_a_kill_and_then_nothing_is_written(cluster):
    scenarios.fragment(cluster, {"n1": [2, 1], "n2": [2, 2, 1], "n3": []})
    ran_before, flags = outcomes.running_apps(cluster), ("--headroom", "2x8", *HOLD)
    assert kill_after(cluster, 1, EVICTION, *flags)

    cluster.defrag("run", "--once", *flags)

    assert outcomes.phases(cluster) == ["Succeeded"]
    assert sorted(pod[:7] for pod in outcomes.evicted(cluster)) == ["ml/n1-0", "ml/n1-1"]
    outcomes.assert_all_run(cluster, ran_before)
    outcomes.assert_nothing_reserved(cluster)
    assert outcomes.free_gpus(cluster) == {"n1": 8, "n2": 0, "n3": 8}
    placeholders(cluster, is_running, 2)

    before = changes(cluster)
    [plan] = json.loads(cluster.defrag("run", "--once", "-ojson", *flags).stdout)["plans"]
    assert (plan["gang"]["kind"], plan["verdict"]) == ("Headroom", "fits")
    assert changes(cluster) == before


def test_compaction_gives_way_to_a_gang_that_arrives(cluster):
    scenarios.fragment(cluster, {"n1": [2], "n2": [4, 1], "n3": []})
    cluster.kubelet.behave(never_stops=everybody)
    run = cluster.start_defrag("run", "--once", "--headroom", "2x8")
    wait_for(lambda: outcomes.evicted(cluster))

    cluster.create(objects.job("train", 8))

    cluster.wait_until_running("train")
    assert run.wait() == 0
    outcomes.assert_nothing_reserved(cluster)


def test_placeholders_bring_nodes_give_way_and_go_with_the_setting(cluster):
    autoscaler, flags = Autoscaler(cluster, pool="h100"), ("--headroom", "2x8 pool=h100", *HOLD)
    cluster.create(objects.node("other"))
    assert kill_after(cluster, 1, "POST .*/pods", *flags)
    cluster.defrag("run", "--once", *flags)
    placeholders(cluster, is_refused, 2)
    autoscaler.deliver(autoscaler.trigger())
    placeholders(cluster, is_running, 2)

    cluster.create(objects.job("urgent", 8, nodeSelector={"pool": "h100"}))
    cluster.wait_until_running("urgent")  # By the scheduler's preemption: we do not run.

    polite = objects.resource("scheduling.k8s.io/v1", "PriorityClass", "polite", preemptionPolicy="Never")
    cluster.create(polite | {"value": 0})
    cluster.create(objects.job("polite", 8, nodeSelector={"pool": "h100"}, priorityClassName="polite"))
    cluster.wait_until_refused("polite")
    cluster.defrag("run", "--once", *flags, "--min-pending", "1h")
    cluster.wait_until_running("polite")

    cluster.defrag("run", "--once", *flags)
    placeholders(cluster, is_refused, 2)
    cluster.defrag("run", "--once")
    assert (ours(cluster, "Pod"), outcomes.evicted(cluster)) == ([], [])


def test_placeholders_leave_a_plans_nodes_and_go_with_an_uninstall(cluster):
    scenarios.fragment(cluster, scenarios.SIMPLE)
    cluster.defrag("run", "--once", "--headroom", "5x1", *HOLD)
    placeholders(cluster, is_running, 4)
    scenarios.submit(cluster, gpus=4)

    cluster.defrag("run", "--once", "--headroom", "5x1", *HOLD)

    assert outcomes.phases(cluster) == ["Succeeded"]
    assert [pod[:3] for pod in outcomes.evicted(cluster)] == ["ml/", "ml/"]
    placeholders(cluster, is_refused, 5)
    cluster.api.delete("PriorityClass", "gpu-defrag-placeholder")
    try:
        wait_for(lambda: not ours(cluster, "Pod"))
    finally:
        cluster.plane.install()


def test_our_account_may_create_and_delete_only_placeholders(cluster):
    cluster.defrag("run", "--once", "--headroom", "1x8", *HOLD)
    [made] = ours(cluster, "Pod")
    token = cluster.api.post("ServiceAccount", "defrag", "token", {"spec": {}}, HOME)["status"]["token"]
    account, [container] = cluster.plane.client(token), made["spec"]["containers"]
    copy = objects.resource("v1", "Pod", "copy", namespace=HOME, labels=made["metadata"]["labels"])

    for change, complaint in [
        ({"serviceAccountName": "defrag"}, "no token"),
        ({"nodeName": "n1"}, "left to the scheduler"),
        ({"containers": [container | {"command": ["true"]}]}, "no command"),
    ]:
        with pytest.raises(ApiError, match=complaint):
            account.create(copy | {"spec": made["spec"] | change})
    cluster.create(objects.resource("v1", "Pod", "theirs", namespace=HOME, spec=made["spec"]))
    with pytest.raises(ApiError, match="only what is labelled"):
        account.delete("Pod", "theirs", HOME)
