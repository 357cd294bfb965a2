from copy import deepcopy
from datetime import timedelta

import pytest

from defrag import keys
from defrag.controllers.restore import restorations
from defrag.disruption.methods import shrink_marks
from defrag.workloads.registry import find_workers
from tests import kueue_objects as kueue
from tests import objects
from tests.disruption.jobs import indexed, marked, ray
from tests.disruption.test_shrinks import volcano_job
from tests.migration.world import patched
from tests.objects import GPU, NAMESPACE, node
from tests.offline import NOW, ago, changed, context, snapshot, waiting_job
from tests.plane import volcano
from tests.plane.kueue import ELASTIC, elastic_workload


def shrunk(items, count=2):
    """The owner comes first, and the workers that go come last."""
    [workers] = find_workers(snapshot(items))
    patch = shrink_marks.shrink(workers, workers.pods[-count:], "plan")
    return [patched(deepcopy(items[0]), patch), *items[1:-count]]


def lender(name="ray", home="n1", **spec):
    """Two of its four 2-GPU workers are lent."""
    return shrunk(ray([home] * 4, name=name, **spec))


def repaid(items, **flags):
    """The owners that are written to, as they then are."""
    by_uid = {item["metadata"]["uid"]: item for item in items}
    return [
        patched(deepcopy(by_uid[each.target.uid]), each.patch)
        for each in restorations(context(items, **flags))
    ]


def group(cluster):
    return cluster["spec"]["workerGroupSpecs"][0]


def sizes(items, **flags):
    return [group(each)["replicas"] for each in repaid(items, **flags)]


def is_owed(owner):
    marks = [keys.SHRUNK in owner["metadata"][section] for section in ("labels", "annotations")]
    assert len(set(marks)) == 1
    return marks[0]


@pytest.mark.parametrize(("gpus", "wanted"), [(4, []), (5, []), (6, [3]), (8, [4]), (16, [4])])
def test_as_many_come_back_as_have_room(gpus, wanted):
    after = repaid([node("n1", gpus), *lender()])

    assert [(group(each)["replicas"], is_owed(each)) for each in after] == [(n, n < 4) for n in wanted]
    assert not any(group(each)["scaleStrategy"]["workersToDelete"] for each in after)


@pytest.mark.parametrize(("gpus", "wanted"), [(2, [3]), (4, []), (8, [4])])
def test_a_waiting_gang_that_fits_comes_first(gpus, wanted):
    assert sizes([node("n1"), *lender(), *waiting_job(gpus)]) == wanted


def arrival(seconds, **spec):
    job, pod = waiting_job(8, **spec)
    return [job, changed(pod, metadata={"creationTimestamp": ago(seconds=seconds)})]


@pytest.mark.parametrize(("selector", "wanted"), [({}, []), ({"pool": "other"}, [4])])
def test_nothing_comes_back_on_the_nodes_of_a_gang_that_awaits_its_first_plan(selector, wanted):
    assert sizes([node("n1"), *lender(), *arrival(1, nodeSelector=selector)], min_pending="1m") == wanted


@pytest.mark.parametrize(("cycle_seconds", "writes"), [(10, 1), (300, 0)])
def test_a_gang_that_arrived_during_a_long_cycle_still_awaits_its_first_plan(cycle_seconds, writes):
    seen = context([node("n1"), *lender(), *arrival(120)], min_pending="1m")

    assert len(list(restorations(seen, NOW - timedelta(seconds=cycle_seconds)))) == writes


def test_a_gang_keeps_the_free_part_of_the_room_that_a_terminating_pod_is_leaving():
    leaving = changed(objects.pod("done", 2, "n1"), metadata={"deletionTimestamp": ago(seconds=1)})

    assert sizes([node("n1"), *lender(), leaving]) == [3]
    assert sizes([node("n1"), *lender(), leaving, *waiting_job(4)]) == []


def test_two_jobs_do_not_get_the_same_room():
    assert sizes([node("n1", 14), *lender("a"), *lender("b")]) == [4, 3]


def test_two_jobs_do_not_get_the_same_resource_quota():
    account = {"hard": {f"requests.{GPU}": "14"}, "used": {f"requests.{GPU}": "8"}}
    quota = objects.resource("v1", "ResourceQuota", "gpus", namespace=NAMESPACE, status=account)

    assert sizes([node("n1", 16), quota, *lender("a"), *lender("b")]) == [4, 3]


def test_two_jobs_do_not_get_the_same_capability_of_a_volcano_queue():
    jobs = [item for name in "ab" for item in shrunk(volcano_job(name, ["n1"] * 4, "q"))]

    after = repaid([node("n1", 16), volcano.queue("q", gpus=14), *jobs])

    assert [each["spec"]["tasks"][0]["replicas"] for each in after] == [4, 3]


@pytest.mark.parametrize(("quota", "wanted"), [(4, []), (6, [3]), (8, [4])])
def test_a_job_under_kueue_grows_within_its_quota(quota, wanted):
    job, *pods = shrunk(indexed("data", ["n1"] * 4, 2, ELASTIC))
    topology, flavor, queue, local = kueue.queues(gpus=quota)
    queue["status"] = {"flavorsReservation": [{"name": "h100", "resources": [{"name": GPU, "total": 4}]}]}

    after = repaid([kueue.node("n1"), topology, flavor, queue, local, job, *pods, elastic_workload(job)])

    assert [(each["spec"]["parallelism"], each["spec"]["completions"]) for each in after] == [
        (n, n) for n in wanted
    ]


def test_room_is_not_given_twice_while_its_worker_is_being_made():
    cluster, *pods = lender()
    [grown] = repaid([node("n1", 6), cluster, *pods])

    assert repaid([node("n1", 6), grown, *pods]) == []


def test_a_second_shrink_keeps_the_first_size_and_ceiling():
    twice = shrunk(lender(enableInTreeAutoscaling=True), 1)
    [whole] = repaid([node("n1"), *twice])

    assert (group(twice[0])["replicas"], group(twice[0])["maxReplicas"]) == (1, 1)
    assert (group(whole)["replicas"], group(whole)["maxReplicas"], is_owed(whole)) == (4, 10, False)


@pytest.mark.parametrize(
    ("change", "wanted"),
    [({"replicas": 1}, (1, 10)), ({"maxReplicas": 3}, (2, 3)), ({"replicas": 6, "maxReplicas": 6}, (6, 6))],
)
def test_what_the_owner_sets_stands_and_only_our_ceiling_is_put_back(change, wanted):
    cluster, *pods = lender(enableInTreeAutoscaling=True)
    group(cluster).update(change)

    [after] = repaid([node("n1"), cluster, *pods])

    assert (group(after)["replicas"], group(after)["maxReplicas"], is_owed(after)) == (*wanted, False)


@pytest.mark.parametrize("part", [lambda cluster: cluster["spec"], group], ids=["cluster", "group"])
def test_a_suspended_job_stays_owed(part):
    cluster, *pods = lender()
    part(cluster)["suspend"] = True

    assert repaid([node("n1"), cluster, *pods]) == []


@pytest.mark.parametrize(
    "note",
    [
        *("", "{", "[]", '{"gpu": 4}', '{"gpu": {"plan": "p", "was": {}, "now": {"replicas": 2}}}'),
        '{"gpu": {"plan": "p", "was": {"replicas": -1}, "now": {"replicas": 2}}}',
        '{"removed": {"plan": "p", "was": {"replicas": 4}, "now": {"replicas": 2}}}',
    ],
)
def test_a_malformed_loan_or_that_of_a_removed_group_is_dropped(note):
    cluster, *pods = lender()

    [after] = repaid([node("n1"), marked(cluster, {keys.SHRUNK: note}), *pods])

    assert (group(after)["replicas"], is_owed(after)) == (2, False)


def test_a_finished_job_is_owed_nothing():
    job, *_ = shrunk(indexed("data", ["n1"] * 4, 2, ELASTIC))
    done = changed(job, status={"conditions": [{"type": "Complete", "status": "True"}]})

    [after] = repaid([node("n1"), done])

    assert (after["spec"], is_owed(after)) == (job["spec"], False)
