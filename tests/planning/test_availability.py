"""A workload keeps one replica Ready."""

import pytest

from defrag import keys
from tests import objects, offline
from tests.disruption.jobs import ray
from tests.objects import node, pod, service
from tests.offline import changed, plan, waiting_job, why_it_stays

DOWNTIME = {keys.ACCEPTS: "downtime"}


def replicas(owner, *homes):
    name = owner["metadata"]["name"]
    return [owner, *(objects.pod_of(owner, f"{name}-{index}", home) for index, home in enumerate(homes))]


def crashing(item):
    return changed(item, status={"conditions": [{"type": "Ready", "status": "False"}]})


def parallel(name, gpus, count):
    return changed(objects.stateful_set(name, gpus, count), spec={"podManagementPolicy": "Parallel"})


SIBLINGS = {
    "ready": (lambda each: [each], None),
    "crashing": (lambda each: [crashing(each)], "LastReadyReplica"),
    "pending": (lambda each: [changed(crashing(each), spec={"nodeName": ""})], "LastReadyReplica"),
    "terminating": (
        lambda each: [changed(each, metadata={"deletionTimestamp": offline.ago(seconds=1)})],
        "LastReadyReplica",
    ),
    "on a dead node": (lambda each: [changed(each, spec={"nodeName": "dead"})], "LastReadyReplica"),
    "absent": (lambda each: [], "LastReadyReplica"),
}


@pytest.mark.parametrize("sibling", SIBLINGS)
def test_the_last_ready_replica_of_several_stays(sibling):
    change, reason = SIBLINGS[sibling]
    owner, first, second = replicas(objects.replica_set("web", replicas=2), "n1", "n1")

    assert (
        why_it_stays([node("n1"), node("dead", ready=False), owner, first, *change(second)], "web-0")
        == reason
    )


@pytest.mark.parametrize(
    ("minutes", "restarts", "reason"),
    [(0.1, 3, "LastReadyReplica"), (12, 0, "LastReadyReplica"), (12, 3, None), (40, 0, None)],
)
def test_a_replica_that_is_about_to_bring_its_service_back_stays(minutes, restarts, reason):
    owner, only = objects.running("web", "n1", probes={"startupProbe": {"failureThreshold": 180}})
    unready = {"type": "Ready", "status": "False", "lastTransitionTime": offline.ago(minutes=minutes)}
    only = changed(only, status={"conditions": [unready], "containerStatuses": [{"restartCount": restarts}]})

    assert why_it_stays([node("n1"), owner, only, service("web")], "web") == reason


def test_a_replica_that_is_not_ready_may_go():
    owner, first, second = replicas(objects.replica_set("web", replicas=2), "n1", "n1")

    assert why_it_stays([node("n1"), owner, first, crashing(second), service("web")], "web-1") is None


@pytest.mark.parametrize(
    ("services", "marks", "flags", "reason"),
    [
        ([], {}, {}, None),
        ([service("web")], {}, {}, "LastReadyReplica"),
        ([service("web", {"app": "web", "tier": "other"})], {}, {}, None),
        ([service("web", {})], {}, {}, None),
        ([service("web", namespace="other")], {}, {}, None),
        ([service("web")], DOWNTIME, {}, None),
        ([], DOWNTIME, {"protect_only_replicas": True}, "OnlyReplica"),
    ],
)
def test_an_only_replica_stays_if_a_service_selects_it(services, marks, flags, reason):
    items = [node("n1"), *objects.running("web", "n1", annotations=marks), *services]

    assert why_it_stays(items, "web", **flags) == reason


@pytest.mark.parametrize(
    "owner", [objects.replica_set("web", 1, 3), parallel("web", 1, 3)], ids=["rs", "sts"]
)
def test_a_wave_leaves_one_replica_ready(owner):
    items = [node("n1"), node("n2"), pod("fixed", 4, "n2"), *replicas(owner, "n1", "n1", "n1")]

    assert [move["wave"] for move in plan([*items, *waiting_job(8)])["moves"]] == [1, 1, 2]


def test_an_ordered_stateful_set_moves_one_pod_a_wave():
    pods = replicas(objects.stateful_set("db", 1, 3), "n1", "n1", "n1")

    moves = plan([node("n1"), node("n2"), pod("fixed", 4, "n2"), *pods, *waiting_job(8)])["moves"]

    assert [move["wave"] for move in moves] == [1, 2, 3]


def test_a_later_plan_leaves_the_replica_that_an_earlier_one_spared():
    web = replicas(objects.replica_set("web", 2, 2), "n1", "n2")
    nodes = [node("n1"), node("n2"), node("n3", 6), node("n4", 6)]

    first, second = offline.plan_all([*nodes, *web, *waiting_job(8, name="a"), *waiting_job(8, name="b")])

    assert (first["evictions"], second["verdict"]) == (1, "impossible")


def test_of_equal_plans_the_one_that_takes_the_smaller_share_wins():
    small = replicas(objects.replica_set("small", 2, 2), "n1", "n1")
    large = replicas(objects.replica_set("large", 2, 4), "n2", "n2", "n3", "n3")
    nodes = [node("n1"), node("n2"), node("n3", 4), node("n4", 4)]

    moves = plan([*nodes, *small, *large, *waiting_job(8)])["moves"]

    assert [move["pod"] for move in moves] == ["ml/large-0", "ml/large-1"]


def ray_service(*homes):
    owner = objects.resource("ray.io/v1", "RayService", "serve", namespace=objects.NAMESPACE)
    cluster, *pods = ray(homes, minimum=0)
    cluster["metadata"] |= {"ownerReferences": [objects.reference(owner)], "annotations": {}}
    return [owner, cluster, *pods]


def test_a_ray_services_workers_are_replicas():
    pair, single = ray_service("n1", "n1"), ray_service("n1")
    entry = plan([node("n1"), node("n2"), pod("fixed", 2, "n2"), *pair, *waiting_job(8)])

    assert ([move["wave"] for move in entry["moves"]], entry["gpuHoursLost"]) == ([1, 2], 0)
    assert why_it_stays([node("n1"), *single], single[-1]["metadata"]["name"]) == "LastReadyReplica"
