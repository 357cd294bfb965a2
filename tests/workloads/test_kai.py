import pytest

from defrag.kube.pods import Pod
from defrag.workloads.registry import refuse_move
from tests.objects import node, pod, resource, running
from tests.offline import codes, plan, plan_all, snapshot, why_it_stays

MEMBER = {"annotations": {"pod-group-name": "g"}}
RACK = {"topology": "t", "requiredTopologyLevel": "rack"}
LEVELS = {"levels": [{"nodeLabel": "block"}, {"nodeLabel": "rack"}]}
TOPOLOGY = resource("kai.scheduler/v1alpha1", "Topology", "t", spec=LEVELS)


def racks(*places):
    return [TOPOLOGY, *(node(f"n{i}", labels={"block": b, "rack": r}) for i, (b, r) in enumerate(places))]


def group(status=None, **spec):
    return resource("scheduling.run.ai/v2alpha2", "PodGroup", "g", namespace="ml", spec=spec, status=status)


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

    assert why_it_stays([node("n1"), build, group(**spec), *running("a", "n1", **MEMBER)], "a") == reason


def test_the_holder_of_a_shared_gpu_stays():
    seen = snapshot([pod("holder", 1, "n1", namespace="kai-resource-reservation")])

    assert refuse_move(seen, *seen.all(Pod)).reason == "SharedGpus"
