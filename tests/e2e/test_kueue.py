"""Gangs that Kueue holds back for topology, under a stand-in or the real one: see `tests.plane.kueue`."""

import json
import signal
from datetime import UTC, datetime

import pytest

from tests import kueue_objects as kueue
from tests import objects, recorded
from tests.disruption.jobs import ELASTIC, marked
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_rivals import send_rivals_while_victims_stop, stopping
from tests.offline import changed
from tests.plane import kueue as manager
from tests.plane.cluster import DEFRAG, is_running
from tests.plane.kubelet import condition, everybody
from tests.plane.proxy import EVICTION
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
    recorded.save(cluster, "kueue-topology")
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    send_rivals_while_victims_stop(cluster, objects.TOLERATE_ALL)

    assert run.wait() == 0
    assert plans["huge"]["verdict"] == "skipped"
    outcomes.assert_carried_out(cluster, plans[GANG], ran_before)
    assert {pod["spec"]["nodeName"] for pod in cluster.pods(GANG)} == {"n1", "n2"}


def test_a_victim_that_kueue_placed_moves_by_being_admitted_again(cluster):
    cluster.lay_out([kueue.node("n1")], [(objects.deployment("pinned", 6, annotations=PINNED), ["n2"])])
    cluster.create(*kueue.queues(), manager.defaulted(kueue.deployment("web", 2)))
    cluster.wait_until_running("web")
    cluster.create(kueue.node("n2"))
    submit(cluster, GANG, 8)
    recorded.save(cluster, "kueue-managed-pod")
    [plan] = cluster.plans()

    assert kill_after(cluster, 1, EVICTION)
    cluster.defrag("run", "--once")

    outcomes.assert_carried_out(cluster, plan, {"web": 1, "pinned": 1})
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
        recorded.save(cluster, "kueue-finished-pod")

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


def test_slots_count_what_kueue_then_admits_and_name_the_workload_that_the_scheduler_does_not_see(cluster):
    nodes = [kueue.node("n1"), kueue.node("n2"), kueue.node("n3"), kueue.node("n4", "r2")]
    cluster.lay_out(nodes, [(objects.deployment("web", 2, 2), ["n1", "n4"])])
    job = kueue.job(GANG, 8)
    job["spec"]["template"]["spec"]["schedulerName"] = "absent"  # So that its pod is never bound.
    cluster.create(*kueue.queues(), job)
    [workload] = wait_for(lambda: cluster.pods(GANG) and cluster.api.list(manager.WORKLOAD))

    flags = ("--level", kueue.RACK, "--size", "4", "-o", "json", "--kubeconfig", cluster.kubeconfig)
    slots = cluster.start(DEFRAG, "slots", *flags)

    assert slots.wait() == 0
    rows = json.loads(slots.stdout)["slots"]
    assert [(row["view"], row["count"], row["workloads"]) for row in rows] == [
        ("scheduler", 5, []),
        ("kueue", 3, [f"ml/{workload['metadata']['name']}"]),
        ("scheduler", 1, []),
        ("kueue", 1, []),
    ]
    for index in range(sum(row["count"] for row in rows if row["view"] == "kueue")):
        cluster.create(kueue.job(f"fits-{index}", 4))
        cluster.wait_until_running(f"fits-{index}")
    submit(cluster, "one-more", 4)


@pytest.mark.parametrize("indexed", [True, False], ids=["indexed", "plain"])
def test_an_elastic_job_shrinks_while_rivals_arrive_and_grows_again_after_a_kill(cluster, indexed):
    job = objects.job("lender", 2, 4, indexed=indexed, job_spec={"suspend": True, "backoffLimit": 0})
    job = marked(changed(job, metadata={"labels": kueue.QUEUE}), ELASTIC | manager.ELASTIC)
    cluster.create(kueue.node("n1"), *kueue.queues(by_topology=False), manager.defaulted(job))
    pods = sorted(cluster.wait_until_running("lender", 4), key=lambda pod: pod["metadata"]["name"])
    for day, pod in enumerate(pods, 1):  # Without indexes, the Job controller takes those Ready last.
        status = {
            "conditions": [
                {"type": "Ready", "status": "True", "lastTransitionTime": f"2024-01-0{day}T00:00:00Z"}
            ]
        }
        cluster.api.patch("Pod", pod["metadata"]["name"], {"status": status}, subresource="status")
    kept = {pod["metadata"]["uid"] for pod in pods[:2]}
    scenarios.submit(cluster, gpus=4)
    recorded.save(cluster, "kueue-elastic")
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    send_rivals_while_victims_stop(cluster, objects.TOLERATE_ALL)

    assert (run.wait(), outcomes.phases(cluster), outcomes.evicted(cluster)) == (0, ["Succeeded"], [])
    cluster.wait_until_running(GANG)
    assert {pod["metadata"]["uid"] for pod in cluster.pods("lender")} == kept

    for rival in cluster.pods("rival"):
        cluster.api.delete("Pod", rival["metadata"]["name"])
    cluster.api.delete("Job", GANG)
    wait_for(lambda: len(cluster.pods()) == 2)
    assert kill_after(cluster, 1, "PATCH /apis/batch/v1/.*/jobs/[^?]*$")
    cluster.defrag("run", "--once")

    assert kept < {pod["metadata"]["uid"] for pod in cluster.wait_until_running("lender", 4)}
    restored = cluster.api.get("Job", "lender")
    assert (restored["metadata"]["labels"], restored["status"].get("failed", 0)) == (kueue.QUEUE, 0)
    outcomes.assert_nothing_reserved(cluster)
