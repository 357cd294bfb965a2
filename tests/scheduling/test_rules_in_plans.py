import pytest

from tests import objects
from tests.objects import GPU, fragmented, node, pod, running
from tests.offline import ago, changed, plan, plan_all, waiting_job
from tests.scheduling.generator import RACK, RDMA, REQUIRED, ZONE, attach_limit, mounting, volume
from tests.scheduling.layouts import apart, container, homes, near, pinned, placed, spread, two_homes

WEB = {"tier": "web"}
PORT = container(ports=[{"containerPort": 80, "hostPort": 80}])
NOT_B = {"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "NotIn", "values": ["b"]}]}]}
DISK = {"volumes": mounting("disk")}

# The victim's options, n2's options, and other objects. Only n2 has room for a victim of three GPUs.
CLOSED_HOMES = {
    "not Ready": ({}, {"ready": False}, []),
    "cordoned": ({}, {"unschedulable": True}, []),
    "leaving": (
        {},
        {"taints": [{"key": "DeletionCandidateOfClusterAutoscaler", "effect": "PreferNoSchedule"}]},
        [],
    ),
    "taint": ({}, {"taints": [{"key": "team", "effect": "NoSchedule"}]}, []),
    "selector": ({"nodeSelector": {ZONE: "a"}}, {}, []),
    "node affinity": ({"affinity": {"nodeAffinity": {REQUIRED: NOT_B}}}, {}, []),
    "pod count": ({}, {"extra": {"pods": "1"}}, []),
    "failed GPUs": ({}, {"gpus": 3}, []),
    "extended resource": ({"containers": container({GPU: "3", RDMA: "1"})}, {}, []),
    "overhead": ({"overhead": {"cpu": "63"}}, {}, []),
    "volume affinity": (DISK, {}, volume("disk", nodeAffinity={"required": NOT_B})),
    "volume zone": (DISK, {}, volume("disk", labels={ZONE: "a__c"})),
    "attach limit": (DISK, {}, [*volume("disk"), attach_limit("n2", 0)]),
    "shared ReadWriteOnce": (DISK, {}, [*volume("disk"), *pinned("reader", "n1", **DISK)]),
    "affinity": ({"affinity": near({"app": "on-n3"})}, {}, []),
    "anti-affinity": ({"affinity": apart({"app": "on-n2"})}, {}, []),
    "a resident repels": ({}, {}, pinned("hermit", "n2", affinity=apart({"app": "v"}))),
    "a resident of another namespace repels": (
        {},
        {},
        [
            objects.namespace(labels=WEB),
            *pinned(
                "hermit", "n2", namespace="x", affinity=apart({}, namespaceSelector={"matchLabels": WEB})
            ),
        ],
    ),
    "spread": ({"labels": WEB, "topologySpreadConstraints": spread(WEB)}, {}, pinned("w", "n2", labels=WEB)),
    "a nominated pod": ({}, {}, [changed(pod("next", 0, cpu="63"), status={"nominatedNodeName": "n2"})]),
}


@pytest.mark.parametrize(
    ("victim", "other"),
    [({}, []), (DISK, [*volume("disk"), attach_limit("n2", 1)])],
    ids=["plain", "a volume"],
)
def test_a_victim_takes_the_only_home(victim, other):
    assert homes(plan([*two_homes(), *running("v", "n1", 3, **victim), *other])) == {"v": "n2"}


@pytest.mark.parametrize(("victim", "n2", "other"), CLOSED_HOMES.values(), ids=CLOSED_HOMES)
def test_nobody_is_evicted_when_a_rule_closes_the_only_home(victim, n2, other):
    entry = plan([*two_homes(n2), *running("v", "n1", 3, **victim), *other])

    assert (entry["verdict"], entry["evictions"]) == ("impossible", 0)


BETWEEN_VICTIMS = {
    "anti-affinity": ({"affinity": apart(WEB)}, {"affinity": apart(WEB)}),
    "one repels the other": ({"affinity": apart(WEB)}, {}),
    "host port": ({"containers": PORT}, {"containers": PORT}),
    "spread": ({"topologySpreadConstraints": spread(WEB)}, {"topologySpreadConstraints": spread(WEB)}),
}


@pytest.mark.parametrize(("a", "b"), BETWEEN_VICTIMS.values(), ids=BETWEEN_VICTIMS)
def test_two_victims_do_not_share_a_home_against_a_rule(a, b):
    plain = [*running("a", "n1", 2), *running("b", "n1", 2)]
    ruled = [*running("a", "n1", 2, labels=WEB, **a), *running("b", "n1", 2, labels=WEB, **b)]
    only_n2 = two_homes(n3={"gpus": 6})

    assert homes(plan([*only_n2, *plain])) == {"a": "n2", "b": "n2"}
    assert plan([*only_n2, *ruled])["verdict"] == "impossible"
    assert sorted(homes(plan([*two_homes(), *ruled])).values()) == ["n2", "n3"]


@pytest.mark.parametrize(("mode", "evictions"), [("ReadWriteMany", 2), ("ReadWriteOnce", 0)])
def test_victims_that_share_a_volume_part_only_if_it_attaches_twice(mode, evictions):
    victims = [*running("a", "n1", 4, **DISK), *running("b", "n1", 2, **DISK)]

    assert plan([*two_homes(), *victims, *volume("disk", mode)])["evictions"] == evictions


def test_a_victim_does_not_block_its_own_replacement():
    victim = running("v", "n1", 3, affinity=apart({"app": "v"}, ZONE), **DISK)
    items = [*two_homes({"labels": {ZONE: "a"}}), *victim, *volume("disk", "ReadWriteOncePod")]

    assert homes(plan(items)) == {"v": "n2"}


def test_a_resident_that_repels_the_gang_is_evicted():
    hermit = running("hermit", "n1", 0, affinity=apart({"app": "train"}))

    assert list(homes(plan([*two_homes(), *hermit, *running("bystander", "n1", 0)]))) == ["hermit"]


def test_a_gang_spreads():
    job = waiting_job(1, 4, topologySpreadConstraints=spread({"app": "train"}))

    assert placed(plan([node("n1"), node("n2"), *job])) == ["n1", "n1", "n2", "n2"]


def test_a_gang_with_pod_affinity_gets_the_cheapest_rack():
    layout = {"a1": [], "a2": [1, 1, 1], "b1": [1], "b2": [1]}
    items = [node(name, labels={RACK: name[0]}) for name in layout]
    items += [each for each in fragmented(layout) if each["kind"] != "Node"]

    entry = plan([*items, *waiting_job(8, 2, affinity=near({"app": "train"}, RACK))])

    assert (entry["evictions"], placed(entry)) == (2, ["b1", "b2"])


@pytest.mark.parametrize(
    "change", [{"metadata": {"deletionTimestamp": ago(seconds=-20)}}, {"status": {"phase": "Succeeded"}}]
)
def test_a_pod_that_ends_frees_its_room_without_an_eviction(change):
    entry = plan([*two_homes(), changed(pod("old", 2, "n1"), **change)])

    assert (entry["verdict"], placed(entry)) == ("fits", ["n1"])


def test_a_nominated_pod_holds_its_room_against_the_gang():
    nominee = changed(pod("next", 4), status={"nominatedNodeName": "n1"})

    entries = plan_all([node("n1"), nominee, *waiting_job(8)])

    assert [each["verdict"] for each in entries if each["gang"]["name"] == "train"] == ["impossible"]


def test_a_nominated_pod_does_not_even_out_a_spread():
    nominee = changed(pod("next", 0, labels=WEB), status={"nominatedNodeName": "n2"})
    job = waiting_job(8, labels=WEB, topologySpreadConstraints=spread(WEB))

    entry = plan([node("n1"), node("n2", 0), *pinned("w", "n1", labels=WEB), nominee, *job])

    assert entry["verdict"] == "impossible"


def test_a_pod_is_not_the_first_of_its_kind_if_another_is_in_one_of_its_topologies():
    terms = [*near(WEB, ZONE)["podAffinity"][REQUIRED], *near(WEB, RACK)["podAffinity"][REQUIRED]]
    victim = running("v", "n1", 3, labels=WEB, affinity={"podAffinity": {REQUIRED: terms}})
    cluster = two_homes({"labels": {ZONE: "c", RACK: "1"}})

    assert plan([*cluster, *victim, *pinned("w", "n3", labels=WEB)])["verdict"] == "impossible"


def test_failed_gpus_must_be_made_up_for():
    items = [node("n1", 6), node("n2"), *pinned("big", "n2", 5), *pinned("base", "n1", 2)]
    items += [each for name in "abc" for each in running(name, "n1", 1)]
    items += pinned("rest", "n1", 2)

    entry = plan([*items, *waiting_job(2, nodeSelector={"kubernetes.io/hostname": "n1"})])

    assert entry["evictions"] == 3
