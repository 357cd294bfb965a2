"""A Workload that a plan does not move keeps its booked room, and never meets our taint."""

import pytest

from defrag.migration.creation import new_plan
from defrag.planning.decide import decide
from defrag.state.demand import find_demands
from tests import kueue_objects as kueue
from tests.kueue_objects import NO_FIT, admitted, node, queues, refused, workload
from tests.objects import pod_of, running
from tests.offline import ago, changed, codes, context, plan, waiting_job, why_it_stays

FATES = {
    "running": {},
    "succeeded": {"status": {"phase": "Succeeded"}},
    "failed": {"status": {"phase": "Failed"}},
    "terminating": {"metadata": {"deletionTimestamp": ago(seconds=-30)}},
}


def sweep(fate="running", conditions=("QuotaReserved", "Admitted")):
    """Kueue has put this Job on half of n1 and all of the small node n9. Its pod on n1 meets this fate."""
    job = changed(kueue.job("sweep", 4, pods=2), spec={"suspend": False})
    status = admitted({"n1": 1, "n9": 1}, conditions=conditions)
    if fate == "succeeded":
        status["reclaimablePods"] = [{"name": "main", "count": 1}]
    pods = [changed(pod_of(job, "sweep-0", "n1"), **FATES[fate]), pod_of(job, "sweep-1", "n9")]
    return [node("n1"), node("n9", gpus=4), *queues(), job, workload(job, status), *pods]


def queued(gpus):
    job = kueue.job("train", gpus)
    return [job, workload(job, refused(NO_FIT))]


def replica(name, home, gpus=2):
    owner, pod = running(name, home, gpus, labels=kueue.QUEUE)
    return [owner, pod, workload(pod, admitted({home: 1}))]


def first_record(items):
    seen = context(items)
    [decision] = decide(seen, find_demands(seen.state))
    return new_plan(decision, seen, "x")


@pytest.mark.parametrize("fate", FATES)
def test_nothing_is_evicted_for_room_that_kueue_still_books(fate):
    entry = plan([*sweep(fate), node("n2", gpus=2), *running("web", "n1", 2), *queued(8)])

    assert (entry["verdict"], entry["evictions"]) == ("impossible", 0)


def test_the_room_of_an_evicted_workload_comes_free():
    leaving = sweep("terminating", ("QuotaReserved", "Admitted", "Evicted"))

    assert plan([*leaving, *queued(8)])["verdict"] == "fits"


def test_a_finished_pod_does_not_satisfy_an_affinity():
    term = {"labelSelector": {"matchLabels": {"app": "sweep"}}, "topologyKey": kueue.HOSTNAME}
    near = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}

    assert plan([*sweep("succeeded"), *waiting_job(4, affinity=near)])["verdict"] == "impossible"


@pytest.mark.parametrize("fate", FATES)
def test_a_bystanders_node_is_untainted_from_the_first_record(fate):
    record = first_record([*sweep(fate), node("n2", gpus=2), *running("web", "n1", 2), *waiting_job(4)])

    assert (record.nodes, record.status.untainted) == (["n1", "n2"], ("n1",))


def test_the_node_that_kueue_assigned_to_the_gang_itself_is_untainted():
    job = changed(kueue.job("train", 8), spec={"suspend": False})
    gang = [job, workload(job, admitted({"n1": 1})), pod_of(job, "train-0")]

    record = first_record([node("n1"), node("n2", gpus=2), *queues(), *gang, *running("web", "n1", 2)])

    assert record.status.untainted == ("n1",)


def test_the_node_of_a_workload_that_ends_with_its_pod_is_tainted():
    items = [node("n1"), node("n2", gpus=2), *queues(), *replica("stays", "n1", 4), *running("web", "n1", 2)]

    assert first_record([*items, *waiting_job(4)]).status.untainted == ()


def test_without_a_fence_only_the_plans_that_need_a_bystanders_node_are_skipped():
    beside = [node("n2", gpus=2), *running("web", "n1", 2), *waiting_job(4)]
    elsewhere = [node("n3"), *running("web", "n3", 2), *waiting_job(8), node("n2", gpus=2)]
    pinned = running("pinned", "n1", 4, annotations={"gpu-defrag.dev/move": "never"})

    assert codes(plan([*sweep(), *beside], fenced=False)) == ["NoFence"]
    assert plan([*sweep(), *pinned, *elsewhere], fenced=False)["evictions"] == 1


def test_a_replica_that_kueue_places_stays_on_a_node_that_may_not_be_tainted():
    assert why_it_stays([*sweep(), *replica("web", "n1")], "web") == "Unsteerable"


def test_no_plan_lets_kueue_send_a_replacement_into_an_untainted_slot():
    others = [node("n2", gpus=4), node("n3", gpus=2), node("n4", gpus=2)]
    items = [*sweep(), *others, *running("plain", "n1", 2), *replica("web", "n2")]

    assert codes(plan([*items, *waiting_job(4, pods=2)])) == ["Unsteerable"]
