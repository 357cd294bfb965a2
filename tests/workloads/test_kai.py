import pytest

from defrag.kube.pods import Pod
from defrag.workloads.registry import refuse_move
from tests.objects import TOLERATE_ALL, node, pod, resource, running
from tests.offline import codes, plan, plan_all, snapshot, why_it_stays

MEMBER = {"annotations": {"pod-group-name": "g"}}
RACK = {"topology": "t", "requiredTopologyLevel": "rack"}
LEVELS = {"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]}
TOPOLOGY = resource("kai.scheduler/v1alpha1", "Topology", "t", spec=LEVELS)


def racks(*places):
    return [TOPOLOGY, *(node(f"n{i}", labels={"block": b, "rack": r}) for i, (b, r) in enumerate(places))]


def group(status=None, name="g", **spec):
    return resource("scheduling.run.ai/v2alpha2", "PodGroup", name, namespace="ml", spec=spec, status=status)


def member(name, subgroup="", gpus=8):
    return pod(name, gpus, labels={"kai.scheduler/subgroup-name": subgroup}, **MEMBER)


def homes(entry):
    return {each["pod"].removeprefix("ml/"): each["node"] for each in entry["placements"]}


def test_racks_of_one_name_in_two_blocks_are_two_racks():
    gang = [group(minMember=2, topologyConstraint=RACK), member("a"), member("b")]

    assert homes(plan([*racks("a1", "b1"), *gang])) == {}
    assert set(homes(plan([*racks("a1", "b1", "b1"), *gang])).values()) == {"n1", "n2"}


def test_a_subgroup_confines_its_descendants_and_no_others():
    subgroups = [
        {"name": "decode", "topologyConstraint": RACK},
        {"name": "leader", "parent": "decode", "minMember": 1},
        {"name": "worker", "parent": "decode", "minMember": 1},
        {"name": "router", "minMember": 1},
    ]
    pods = [member("a", "leader"), member("b", "worker"), member("c", "router"), member("d", "router")]

    found = homes(plan([*racks("a1", "a2", "a2"), group(subGroups=subgroups), *pods]))

    assert (found.keys(), found["c"]) == ({"a", "b", "c"}, "n0")


def either(**spec):
    subgroups = [{"name": name, "minMember": 2} for name in "ab"]
    return group(minSubGroup=1, subGroups=subgroups, **spec)


def verdicts(items):
    return {each["gang"]["name"]: (sorted(homes(each)), codes(each)) for each in plan_all(items)}


def test_room_is_made_for_only_as_many_subgroups_as_the_minimum():
    pods = [member(name, name[0]) for name in ("b1", "b2", "a1", "a2")]

    assert verdicts([*racks("a1", "a1"), either(), *pods]) == {
        "g": (["a1", "a2"], []),
        "g.b": ([], ["Gated"]),
    }


def test_no_room_is_made_for_a_subgroup_that_kai_would_not_try():
    subgroups = [{"name": name} for name in "ab"]
    gang = [group(minSubGroup=1, subGroups=subgroups), member("a", "a", gpus=16), member("b", "b")]

    assert verdicts([node("n1"), *gang])["g.b"] == ([], ["Gated"])


def test_a_subgroup_has_a_minimum_of_children_too():
    subgroups = [{"name": "decode", "minSubGroup": 1}, {"name": "router"}]
    subgroups += [{"name": name, "parent": "decode"} for name in ("x", "y")]
    pods = [member(name, name) for name in ("router", "x", "y")]

    assert verdicts([*racks("a1", "a1"), group(subGroups=subgroups), *pods])["g"] == (["router", "x"], [])


def test_the_next_subgroup_waits_whole_and_in_the_groups_rack():
    started = [pod(f"a{n}", 4, "n1", labels={"kai.scheduler/subgroup-name": "a"}, **MEMBER) for n in (1, 2)]
    items = [either(topologyConstraint=RACK), *started, member("b1", "b", 4), member("b2", "b", 4)]

    entry = plan([*racks("a1", "a2", "a2"), *items])

    assert (entry["gang"]["name"], homes(entry)) == ("g.b", {"b1": "n2", "b2": "n2"})


def reported(*reasons):
    return {"schedulingConditions": [{"reasons": [{"reason": reason}]} for reason in reasons]}


@pytest.mark.parametrize(
    ("items", "code"),
    [
        ([], "BadGang"),
        ([group(minMember=2, topologyConstraint=RACK | {"topology": "absent"})], "BadGang"),
        ([group(subGroups=[{"name": "other"}])], "BadGang"),
        ([group(subGroups=[{"name": "default"}, {"name": "empty"}])], "MissingMembers"),
        ([group(minSubGroup=2, subGroups=[{"name": "default", "minMember": 2}])], "BadGang"),
        ([group(reported("OverLimit"), minMember=2)], "Quota"),
        ([group(reported("PreemptionDelayNotElapsed"), minMember=2)], "PendingBriefly"),
    ],
)
def test_a_gang_that_room_would_not_start_is_held(items, code):
    assert codes(plan([*racks("a1", "a1"), *items, member("a"), member("b")])) == [code]


def test_only_the_latest_condition_counts():
    assert plan([node("n1"), group(reported("OverLimit", "Other")), member("a")])["verdict"] == "fits"
    assert codes(plan([node("n1"), group(reported("Other", "OverLimit")), member("a")])) == ["Quota"]


@pytest.mark.parametrize(
    ("spec", "reason"),
    [
        ({}, None),
        ({"status": reported("OverLimit")}, None),
        ({"minMember": 2}, "GangMember"),
        ({"preemptibility": "non-preemptible"}, "OptedOut"),
        ({"priorityClassName": "build"}, "OptedOut"),
        ({"priorityClassName": "build", "preemptibility": "preemptible"}, None),
    ],
)
def test_who_stays(spec, reason):
    build = resource("scheduling.k8s.io/v1", "PriorityClass", "build", value=100)
    items = [node("n1"), build, group(**spec), *running("a", "n1", **MEMBER)]

    assert why_it_stays(items, "a", gang_priority=100) == reason


@pytest.mark.parametrize(("queue", "reason"), [("team", "Quota"), ("other", None)])
def test_a_pod_stays_while_another_waits_for_the_quota_that_it_would_give_up(queue, reason):
    waiting = [group(reported("OverLimit"), "h", queue=queue), pod("b", annotations={"pod-group-name": "h"})]
    items = [node("n1"), group(queue="team"), *running("a", "n1", **MEMBER), *waiting]

    assert why_it_stays(items, "a") == reason


def test_a_pod_that_kai_placed_by_numa_zones_stays():
    annotations = MEMBER["annotations"] | {"kai.scheduler/numa-placement-predicted": "[]"}

    assert why_it_stays([node("n1"), group(), *running("a", "n1", annotations=annotations)], "a") == (
        "UnmodelledRule"
    )


@pytest.mark.parametrize(("of_gang", "verdict"), [("low", "impossible"), ("high", "planned")])
def test_the_groups_classes_say_who_outranks_whom(of_gang, verdict):
    classes = [
        resource("scheduling.k8s.io/v1", "PriorityClass", name, value=value)
        for name, value in {"low": 50, "high": 75}.items()
    ]
    victim = [
        group(name="h", priorityClassName="high"),
        *running("a", "n1", annotations={"pod-group-name": "h"}),
    ]
    items = [node("n1"), node("n2", 1), *classes, *victim, group(priorityClassName=of_gang), member("b")]

    assert plan(items)["verdict"] == verdict


@pytest.mark.parametrize(
    ("tolerations", "spare", "pods", "expected"),
    [
        pytest.param(TOLERATE_ALL, 4, 3, "skipped", id="one would start"),
        pytest.param([], 4, 3, "planned", id="the taint keeps it out"),
        pytest.param(TOLERATE_ALL, 3, 2, "planned", id="all would be refused"),
        pytest.param(TOLERATE_ALL, 4, 4, "planned", id="too large anyway"),
    ],
)
def test_no_room_is_made_that_would_half_start_another_gang(tolerations, spare, pods, expected):
    options = {"schedulerName": "kai-scheduler", "tolerations": tolerations, **MEMBER}
    rivals = [group(minMember=pods), *(pod(f"rival-{n}", 4, **options) for n in range(pods))]
    home = node("n2", 1, labels={"home": "a"})
    nodes = [node("n1"), home, node("n3", spare)]
    items = [*nodes, *running("a", "n1", nodeSelector={"home": "a"}), pod("large", 8, priority=1), *rivals]

    [entry, _] = plan_all(items)

    assert (entry["verdict"], "NoFence" in codes(entry)) == (expected, expected == "skipped")


def test_the_holder_of_a_shared_gpu_stays():
    seen = snapshot([pod("holder", 1, "n1", namespace="kai-resource-reservation")])

    assert refuse_move(seen, *seen.all(Pod)).reason == "SharedGpus"
