import pytest

from tests import kueue_objects as kueue
from tests import objects
from tests.kueue_objects import (
    BLOCK,
    HOSTNAME,
    NO_FIT,
    NO_QUOTA,
    RACK,
    admitted,
    node,
    queues,
    refused,
    workload,
)
from tests.objects import GPU, pod_of, running
from tests.offline import ago, changed, codes, plan, plan_all, waiting_job, why_it_stays

versions = pytest.mark.parametrize("version", ["kueue.x-k8s.io/v1beta1", kueue.V1BETA2])
HALVES = [node("n1"), node("n2"), *running("a", "n1", 4), *running("b", "n2", 4)]


def queued(message=NO_FIT, name="train", gpus=8, pods=1, **options):
    job = kueue.job(name, gpus, pods)
    return [job, workload(job, refused(message), **options)]


def homes(entry):
    return sorted(placement["node"] for placement in entry["placements"])


@versions
def test_a_workload_that_passed_quota_and_failed_topology_is_planned_for(version):
    entry = plan([*HALVES, *queues(version=version), *queued(version=version)])

    assert (entry["gang"], entry["evictions"]) == ({"kind": "Job", "namespace": "ml", "name": "train"}, 1)


def with_use(gpus):
    *others, queue, local = queues(gpus=8)
    reservation = [{"name": "h100", "resources": [{"name": GPU, "total": gpus}]}]
    return [*others, changed(queue, status={"flavorsReservation": reservation}), local]


@pytest.mark.parametrize(
    ("items", "code"),
    [
        ([*queues(), *queued(NO_QUOTA)], "Quota"),
        ([*queues(), *queued("")], "Quota"),
        ([*with_use(1), *queued()], "Quota"),
        ([*queues(), *queued(f"{NO_FIT}. Pending the preemption of 1 workload(s)")], "Preempting"),
        ([*queues(), *queued(active=False)], "Gated"),
        ([*queues(stopPolicy="Hold"), *queued()], "Gated"),
    ],
    ids=["over quota", "not considered", "quota taken since", "preempting", "deactivated", "queue stopped"],
)
def test_a_workload_that_waits_for_something_else_is_skipped(items, code):
    entry = plan([*HALVES, *items])

    assert (entry["verdict"], codes(entry)) == ("skipped", [code])


def test_only_the_head_of_a_strict_queue_is_planned_for():
    items = [
        *HALVES,
        *queues(queueingStrategy="StrictFIFO"),
        *queued(),
        *queued(NO_QUOTA, "first", priority=9),
    ]

    assert [(entry["gang"]["name"], entry["verdict"]) for entry in plan_all(items)] == [
        ("first", "skipped"),
        ("train", "skipped"),
    ]


def test_racks_of_one_name_in_different_blocks_are_different_domains():
    nodes = [node("n1", "r1", "b1"), node("n2", "r1", "b2"), node("n3", "r2"), node("n4", "r2")]

    entry = plan([*nodes, *running("a", "n3"), *queues(), *queued(pods=2)])

    assert (entry["evictions"], homes(entry)) == (1, ["n3", "n4"])


def test_slices_each_get_a_rack_within_one_block():
    racks = {"n1": "r1", "n2": "r1", "n3": "r1", "n4": "r2", "n5": "r2"}
    request = {"required": BLOCK, "podSetSliceRequiredTopology": RACK, "podSetSliceSize": 2}
    items = [*(node(*each) for each in racks.items()), *running("a", "n5"), *queued(pods=4, topology=request)]

    entry = plan([*items, *queues()])

    assert (entry["evictions"], homes(entry)[2:]) == (1, ["n4", "n5"])


def test_the_gang_goes_only_to_the_nodes_of_its_flavor():
    entry = plan([node("n1"), objects.node("other"), *running("a", "n1"), *queues(), *queued()])

    assert (entry["evictions"], homes(entry)) == (1, ["n1"])


@versions
@pytest.mark.parametrize("conditions", [("QuotaReserved", "Admitted"), ("QuotaReserved",)])
@pytest.mark.parametrize(("level", "domain"), [(HOSTNAME, "n2"), (RACK, "r2")])
def test_room_promised_to_a_workload_without_pods_is_taken(version, conditions, level, domain):
    job = kueue.job("promised", 8)
    status = admitted({domain: 1}, version=version, level=level, conditions=conditions)
    items = [node("n1"), node("n2", "r2"), *running("a", "n1"), *queues(), *waiting_job(8)]

    def verdict(*more):
        return next(
            entry["verdict"] for entry in plan_all([*items, *more]) if entry["gang"]["name"] == "train"
        )

    assert verdict() == "fits"
    assert verdict(job, workload(job, status, version=version)) == "impossible"


def started(gpus, home):
    job = changed(kueue.job("started", gpus), spec={"suspend": False})
    return [job, workload(job, admitted({"n1": 1})), pod_of(job, "started-0", home)]


def test_a_promise_is_not_counted_again_once_its_pod_is_bound():
    assert plan([node("n1"), *queues(), *started(4, "n1"), *waiting_job(4)])["verdict"] == "fits"


def test_a_gang_is_not_kept_out_by_its_own_promise():
    assert plan([node("n1"), *queues(), *started(8, None)])["verdict"] == "fits"


def test_a_jobs_pod_that_kueue_placed_stays():
    assert why_it_stays([node("n1"), *queues(), *started(4, "n1")], "started-0") == "QueuePlaced"


def placed_replica():
    owner, pod = running("web", "n1", 4, labels=kueue.QUEUE)
    placed = changed(pod, spec={"nodeSelector": {HOSTNAME: "n1", "pool": "gpu"}})
    return [owner, placed, workload(pod, admitted({"n1": 1}))]


def test_a_replica_that_kueue_placed_may_move_within_its_flavor():
    pinned = running("pinned", "n2", 4, annotations={"gpu-defrag.dev/move": "never"})
    items = [
        objects.node("other", 4),
        node("n1"),
        node("n2"),
        *pinned,
        *queues(),
        *placed_replica(),
        *queued(),
    ]

    assert plan(items)["moves"] == [{"pod": "ml/web", "from": "n1", "to": "n2", "wave": 1, "method": "evict"}]


def test_a_replica_stays_while_another_workload_would_take_its_quota():
    assert why_it_stays([node("n1"), *queues(), *placed_replica(), *queued(NO_QUOTA)], "web") == "Quota"


def test_a_pod_group_is_planned_from_its_workload_although_its_pods_are_gated():
    options = {
        "labels": {f"{kueue.GROUP}/pod-group-name": "group"},
        "schedulingGates": [{"name": f"{kueue.GROUP}/admission"}],
    }
    pods = [objects.pod(name, 4, **options) for name in ("x", "y")]
    pod_set = {"count": 2, "template": {"spec": pods[0]["spec"]}, "topologyRequest": {"required": HOSTNAME}}
    spec = {"queueName": "main", "podSets": [pod_set]}
    group = objects.resource(
        kueue.V1BETA2, "Workload", "group", namespace="ml", spec=spec, status=refused(NO_FIT)
    )

    entry = plan([*HALVES, *queues(), *pods, group])

    assert (entry["evictions"], [each["pod"] for each in entry["placements"]]) == (1, ["ml/x", "ml/y"])


def test_a_workload_waits_from_when_it_was_made():
    job, young = queued()

    assert codes(plan([*HALVES, job, changed(young, metadata={"creationTimestamp": ago(seconds=5)})])) == [
        "PendingBriefly"
    ]


def test_the_workload_of_a_lone_pod_that_has_gone_promises_nothing():
    *_, left_behind = placed_replica()

    assert plan([node("n1"), *queues(), left_behind, *waiting_job(8)])["verdict"] == "fits"


def test_a_requeued_job_needs_its_unfinished_pods_whatever_has_succeeded():
    job = kueue.job("train", 8, 3)
    status = refused(NO_FIT) | {"reclaimablePods": [{"name": "main", "count": 2}]}
    done = [changed(pod_of(job, name, "n1"), status={"phase": "Succeeded"}) for name in "xy"]

    assert homes(plan([*HALVES, *queues(), job, workload(job, status), *done])) == ["n1"]


def test_quota_has_to_cover_all_pod_sets_together():
    job, both = queued(gpus=4, pods=2)
    [pod_set] = both["spec"]["podSets"]
    both = changed(
        both, spec={"podSets": [pod_set | {"name": name, "count": 1} for name in ("head", "worker")]}
    )

    assert codes(plan([*HALVES, *queues(gpus=4), job, both])) == ["Quota"]


def test_an_earlier_plan_uses_up_the_quota():
    entries = plan_all(
        [node("n1"), node("n2"), *queues(gpus=8), *queued(name="first"), *queued(name="second")]
    )

    assert [entry["verdict"] for entry in entries] == ["fits", "skipped"]


FULL = objects.resource("v1", "ResourceQuota", "q", namespace="ml", spec={"hard": {f"requests.{GPU}": 4}})
LATER = {"requeueState": {"requeueAt": ago(hours=-1)}}


@pytest.mark.parametrize(
    ("items", "code"),
    [
        ([changed(queued()[0], metadata={"deletionTimestamp": ago(seconds=1)}), queued()[1]], "NotReplaced"),
        ([objects.job("other"), queued()[1]], "OwnerAbsent"),
        ([queued()[0], changed(queued()[1], status=LATER)], "Gated"),
        ([*queued(), FULL], "ResourceQuota"),
    ],
)
def test_nothing_is_evicted_for_a_workload_that_could_not_start(items, code):
    assert codes(plan([*HALVES, *queues(), *items])) == [code]


def test_a_gang_that_no_rack_could_hold_is_told_so():
    entry = plan([node("n1", "r1"), node("n2", "r2"), *queues(), *queued(pods=2)])

    assert (
        entry["reasons"][0]["message"] == f"it needs 16 {GPU} in one topology domain, and the largest has 8"
    )


def test_room_promised_in_a_rack_goes_where_it_is_least_in_the_way():
    job = kueue.job("promised", 4)
    promised = [job, workload(job, admitted({"r1": 1}, level=RACK))]

    assert (
        plan([node("n1"), node("n2"), *running("a", "n2", 4), *promised, *waiting_job(8)])["verdict"]
        == "fits"
    )


def test_a_gang_past_the_size_limit_is_skipped():
    assert codes(plan([*HALVES, *queues(), *queued(pods=2**31 - 1)])) == ["BadGang"]
