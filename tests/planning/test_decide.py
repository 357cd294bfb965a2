import pytest

from tests import objects
from tests.objects import fragmented, node, pod, pod_of, running
from tests.offline import SIMPLE, ago, changed, codes, plan, plan_all, waiting_job

NEVER = {"gpu-defrag.dev/move": "never"}


def moves(entry):
    return [(move["pod"], move["to"], move["wave"]) for move in entry["moves"]]


def two_halves(owner):
    """The owner's two 2-GPU pods must both leave n1 for an 8-GPU pod."""
    pinned = running("pinned", "n2", 4, annotations=NEVER)
    return [
        node("n1"),
        node("n2"),
        *pinned,
        owner,
        pod_of(owner, "a", "n1"),
        pod_of(owner, "b", "n1"),
        *waiting_job(8),
    ]


def test_a_gang_with_room_fits():
    entry = plan([*fragmented({"n1": [4]}), *waiting_job(4)])

    assert (entry["verdict"], entry["evictions"], entry["placements"]) == (
        "fits",
        0,
        [{"pod": "ml/train-0", "node": "n1"}],
    )


def test_too_few_free_gpus_is_impossible():
    entry = plan([*fragmented(SIMPLE), *waiting_job(8)])

    assert (entry["verdict"], codes(entry)) == ("impossible", ["InsufficientCapacity"])


def test_pinned_pods_are_named():
    entry = plan([*fragmented(SIMPLE, annotations=NEVER), *waiting_job(4)])

    assert (entry["verdict"], codes(entry)) == ("impossible", ["NoPlan", "MarkedNever"])
    assert "ml/n1-0 (and 7 more)" in entry["reasons"][1]["message"]


def test_a_pod_without_gpus_moves_when_its_cpu_is_in_the_way():
    items = [node("n1"), node("cpu", 0), *running("web", "n1", 0, cpu="60"), *waiting_job(8, cpu="8")]

    assert moves(plan(items)) == [("ml/web", "cpu", 1)]


@pytest.mark.parametrize(
    "closed",
    [
        node("n2", unschedulable=True),
        node("n2", ready=False),
        node("n2", taints=[{"key": "team", "effect": "NoSchedule"}]),
        node("n2", cpu="4"),
    ],
    ids=["cordoned", "not ready", "tainted", "short of cpu"],
)
def test_a_victim_goes_only_where_it_would_be_accepted(closed):
    items = [
        node("n1"),
        *running("a", "n1", 2, cpu="4"),
        *running("b", "n2", 2, annotations=NEVER),
        *waiting_job(8),
    ]

    assert plan([*items, node("n2")])["verdict"] == "planned"
    assert plan([*items, closed])["verdict"] == "impossible"


def test_selectors_and_affinity_choose_the_nodes():
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["n2"]}]}
    affinity = {
        "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    }
    nodes = [node("n1", labels={"gpu": "h100"}), node("n2"), node("n3")]

    entry = plan(
        [*nodes, *running("a", "n1", affinity=affinity), *waiting_job(8, nodeSelector={"gpu": "h100"})]
    )

    assert moves(entry) == [("ml/a", "n3", 1)]


@pytest.mark.parametrize("dear", ["n1", "n2"])
def test_the_cheaper_of_two_equal_plans_wins(dear):
    def costing(name):
        return running(name, name, 4, annotations={"gpu-defrag.dev/cost": "5" if name == dear else "-5"})

    [move] = plan([node("n1"), node("n2"), *costing("n1"), *costing("n2"), *waiting_job(8)])["moves"]

    assert move["to"] == dear


def test_a_budget_limits_each_wave():
    owner = objects.replica_set("web", 2, replicas=3)
    items = [*two_halves(owner), node("n9", 2), objects.pod_of(owner, "third", "n9")]

    assert [wave for *_, wave in moves(plan(items))] == [1, 1]
    assert [wave for *_, wave in moves(plan([*items, objects.budget("b", {"app": "web"})]))] == [1, 2]
    assert [wave for *_, wave in moves(plan(items, max_per_owner=1))] == [1, 2]


@pytest.mark.parametrize(("retries", "verdict"), [(1, "impossible"), (2, "planned")])
def test_a_plan_takes_no_more_of_a_jobs_pods_than_it_has_retries(retries, verdict):
    assert (
        plan(two_halves(objects.job("j", 2, pods=2, job_spec={"backoffLimit": retries})))["verdict"]
        == verdict
    )


def test_gangs_go_by_priority_then_age_and_each_sees_what_the_others_took():
    def lone(name, priority, minutes):
        return changed(pod(name, 4, priority=priority), metadata={"creationTimestamp": ago(minutes=minutes)})

    entries = plan_all([*fragmented(SIMPLE), lone("new", 0, 5), lone("old", 0, 50), lone("urgent", 9, 2)])

    assert [(entry["gang"]["name"], entry["verdict"]) for entry in entries] == [
        ("urgent", "planned"),
        ("old", "impossible"),
        ("new", "impossible"),
    ]


HELD = {
    "OwnerAbsent": pod("p", 4, owner=objects.resource("kubeflow.org/v1", "PyTorchJob", "gone")),
    "PendingBriefly": changed(pod("p", 4), metadata={"creationTimestamp": ago(seconds=59)}),
    "Gated": pod("p", 4, schedulingGates=[{"name": "example.com/hold"}]),
    "Preempting": changed(pod("p", 4), status={"nominatedNodeName": "n1"}),
    "MissingMembers": pod(
        "p", 4, labels={"gpu-defrag.dev/gang": "g"}, annotations={"gpu-defrag.dev/gang-size": "2"}
    ),
    "BadGang": pod("p", 4, labels={"scheduling.x-k8s.io/pod-group": "absent"}),
    "NoScheduler": changed(pod("p", 4, schedulerName="typo"), status={"conditions": []}),
    "UnboundVolume": pod("p", 4, volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "absent"}}]),
}


@pytest.mark.parametrize("code", HELD)
def test_a_gang_that_waits_for_something_else_is_skipped(code):
    entry = plan([*fragmented(SIMPLE), HELD[code]])

    assert (entry["verdict"], codes(entry), entry["moves"]) == ("skipped", [code], [])


def test_without_a_fence_nothing_is_evicted_while_a_tolerant_pod_waits():
    items = [*fragmented(SIMPLE), *waiting_job(4), pod("rival", 0, tolerations=objects.TOLERATE_ALL)]

    assert plan(items)["verdict"] == "planned"
    assert codes(plan(items, fenced=False)) == ["NoFence"]


def test_nothing_is_evicted_for_a_pod_that_its_owner_no_longer_wants():
    assert codes(plan([*fragmented(SIMPLE), *waiting_job(4, job_spec={"suspend": True})])) == ["NotReplaced"]


def test_a_cordoned_node_is_named_when_its_gpus_are_missed():
    entry = plan([node("n1", unschedulable=True), *fragmented({"n2": [4]}), *waiting_job(8)])

    assert codes(entry) == ["InsufficientCapacity", "NodeCordoned"]


def test_nothing_is_proven_where_pods_share_a_volume_under_an_attach_limit():
    drivers = {"drivers": [{"name": "disk", "allocatable": {"count": 9}}]}
    storage = [
        objects.resource("storage.k8s.io/v1", "CSINode", "n1", spec=drivers),
        objects.resource(
            "v1", "PersistentVolume", "v", spec={"csi": {"driver": "disk"}, "accessModes": ["ReadWriteMany"]}
        ),
        objects.resource("v1", "PersistentVolumeClaim", "c", namespace="ml", spec={"volumeName": "v"}),
    ]
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "c"}}]

    entry = plan([*storage, *fragmented(SIMPLE, volumes=volumes), *waiting_job(4)])

    assert (entry["evictions"], entry["optimal"]) == (2, False)


def test_a_reason_is_given_once():
    entry = plan([objects.node("n1", ready=False), *waiting_job(1)])

    assert codes(entry) == ["NoMatchingNode", "NodeNotReady"]
