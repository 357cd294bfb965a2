"""Gangs that Kueue holds back for topology, under a stand-in or the real one: see `tests.plane.kueue`."""

import json
import signal
from datetime import UTC, datetime

import pytest

from tests import kueue_objects as kueue
from tests import objects
from tests.e2e import outcomes
from tests.e2e.scenarios import GANG
from tests.e2e.test_rivals import send_rivals_while_victims_stop, stopping
from tests.plane import kueue as manager
from tests.plane.cluster import DEFRAG, is_running
from tests.plane.kubelet import condition, everybody
from tests.plane.waiting import wait_for

PINNED = {"gpu-defrag.dev/move": "never"}


@pytest.fixture(autouse=True)
def running_kueue(cluster, tmp_path):
    with manager.running(cluster, tmp_path):
        yield


def submit(cluster, name, gpus, pods=1, *, refused_for="topology"):
    cluster.create(kueue.job(name, gpus, pods))

    def refused():
        mine = [
            w
            for w in cluster.api.list(manager.WORKLOAD)
            if w["metadata"]["ownerReferences"][0]["name"] == name
        ]
        return any(
            refused_for in condition({"status": {}} | w, "QuotaReserved").get("message", "") for w in mine
        )

    wait_for(refused, f"Kueue to refuse {name} for {refused_for}")


def two_racks(cluster):
    """Rack r1 is two evictions from empty, and r2 three. Rack r3 has room for the victims."""
    racks = {"n1": "r1", "n2": "r1", "n3": "r2", "n4": "r2", "n5": "r3"}
    homes = {"a": ["n1", "n2"], "b": ["n3", "n3", "n4"]}
    placed = [(objects.deployment(name, 2, len(nodes)), nodes) for name, nodes in homes.items()]
    cluster.lay_out([kueue.node(name, rack) for name, rack in racks.items()], placed)


def test_a_workload_without_pods_gets_the_cheapest_rack_while_rivals_arrive(cluster):
    two_racks(cluster)
    cluster.create(*kueue.queues(gpus=16))
    submit(cluster, "huge", 8, pods=3, refused_for="quota")
    submit(cluster, GANG, 8, pods=2)
    ran_before = outcomes.running_apps(cluster)
    plans = {plan["gang"]["name"]: plan for plan in cluster.plans()}
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    send_rivals_while_victims_stop(cluster, objects.TOLERATE_ALL)

    assert run.wait() == 0
    assert plans["huge"]["verdict"] == "skipped"
    outcomes.assert_carried_out(cluster, plans[GANG], ran_before)
    assert {pod["spec"]["nodeName"] for pod in cluster.pods(GANG)} == {"n1", "n2"}


def test_a_victim_that_kueue_placed_moves_by_being_admitted_again(cluster):
    cluster.lay_out([kueue.node("n1")], [(objects.deployment("pinned", 6, annotations=PINNED), ["n2"])])
    cluster.create(*kueue.queues(), kueue.deployment("web", 2))
    cluster.wait_until_running("web")
    cluster.create(kueue.node("n2"))
    submit(cluster, GANG, 8)

    outcomes.plan_and_run(cluster)

    assert [pod["spec"]["nodeName"] for pod in cluster.pods("web")] == ["n2"]


def test_when_kueue_gives_the_room_to_another_its_pods_are_let_in(cluster):
    placed = [
        (objects.deployment("web", 2), ["n1"]),
        (objects.deployment("pinned", 6, annotations=PINNED), ["n2"]),
    ]
    cluster.lay_out([kueue.node("n1"), kueue.node("n2")], placed)
    cluster.create(*kueue.queues())
    submit(cluster, "ahead", 7)  # Kueue would not even look at a second Workload of the same shape.
    [ahead] = cluster.api.list(manager.WORKLOAD)
    wait_for(
        lambda: datetime.now(UTC).strftime("%FT%TZ") > ahead["metadata"]["creationTimestamp"],
        "a later second",
    )
    submit(cluster, GANG, 8)

    cluster.defrag("run", "--once", "--gang", f"ml/{GANG}", status=1)

    [record] = cluster.api.list("MigrationPlan")
    assert record["status"]["message"] == "the queue gave the room to Job ml/ahead"
    outcomes.assert_all_run(cluster, {"ahead": 1, "web": 1})
    outcomes.assert_nothing_reserved(cluster)


def finish(cluster, node):
    [pod] = [pod for pod in cluster.pods("sweep") if pod["spec"]["nodeName"] == node]
    path = cluster.api.path("Pod", pod["metadata"]["name"], objects.NAMESPACE) + "/status"
    merge = {"Content-Type": "application/merge-patch+json"}
    cluster.api.request("PATCH", path, {"status": {"phase": "Succeeded", "conditions": None}}, merge)


@pytest.mark.parametrize("finishes", ["before the plan", "during the move"])
def test_a_bystander_survives_its_pod_finishing_on_a_reserved_node(cluster, finishes):
    """The slot is on n1, beside one of the bystander's two pods. Its other pod is on n2."""
    placed = [
        (objects.deployment("web", 2), ["n1"]),
        (objects.deployment("pinned", 2, annotations=PINNED), ["n2"]),
    ]
    cluster.lay_out([kueue.node("n1"), kueue.node("n2", gpus=6)], placed)
    cluster.create(*kueue.queues(), kueue.job("sweep", 4, pods=2))
    cluster.wait_until_running("sweep", 2)
    [survivor] = [pod["metadata"]["uid"] for pod in cluster.pods("sweep") if pod["spec"]["nodeName"] == "n2"]
    cluster.create(kueue.node("n3", "r2", gpus=2))
    submit(cluster, GANG, 4)
    cluster.kubelet.behave(never_stops=everybody)
    if finishes == "before the plan":
        finish(cluster, "n1")
        wait_for(lambda: any("reclaimablePods" in w["status"] for w in cluster.api.list(manager.WORKLOAD)))

    run = cluster.start_defrag("run", "--once")
    wait_for(lambda: stopping(cluster), "the first eviction")
    run.freeze()  # Lifting a taint after the pod has finished would be a race with Kueue.
    if finishes == "during the move":
        finish(cluster, "n1")
    submit(cluster, "huge", 8, pods=99, refused_for="quota")  # Kueue has now had its turn.
    run.signal(signal.SIGCONT)
    cluster.kubelet.behave()
    status = run.wait()

    live = [pod["metadata"]["uid"] for pod in cluster.pods("sweep") if is_running(pod)]
    assert (live, status) == ([survivor], 0)
    assert [pod["spec"]["nodeName"] for pod in cluster.pods(GANG)] == ["n1"]
    outcomes.assert_nothing_reserved(cluster)


def test_slots_name_the_workload_that_sets_kueue_apart_from_the_scheduler(cluster):
    cluster.lay_out([kueue.node("n1"), kueue.node("n2")], [(objects.deployment("web", 2), ["n1"])])
    job = kueue.job(GANG, 8)
    job["spec"]["template"]["spec"]["schedulerName"] = "absent"  # So that its pod is never bound.
    cluster.create(*kueue.queues(), job)
    [workload] = wait_for(lambda: cluster.pods(GANG) and cluster.api.list(manager.WORKLOAD))

    flags = ("--level", kueue.RACK, "--size", "8", "-o", "json", "--kubeconfig", cluster.kubeconfig)
    slots = cluster.start(DEFRAG, "slots", *flags)

    assert slots.wait() == 0
    assert [(row["view"], row["count"], row["workloads"]) for row in json.loads(slots.stdout)["slots"]] == [
        ("scheduler", 1, []),
        ("kueue", 0, [f"ml/{workload['metadata']['name']}"]),
    ]
