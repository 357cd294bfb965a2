import json

import pytest

from tests.objects import node, pod, resource, running
from tests.offline import codes, plan, why_it_stays

NODES = [node(f"n{index}") for index in range(4)]
PREFIX = "gang.scheduling.koordinator.sh"
LABEL = "pod-group.scheduling.sigs.k8s.io"


def marks(name, minimum, **more):
    named = {"name": name, "min-available": str(minimum)} | more
    return {f"{PREFIX}/{key.replace('_', '-')}": value for key, value in named.items()}


def placed(entry):
    return sorted(each["pod"] for each in entry["placements"])


@pytest.mark.parametrize(
    "declared",
    [
        {"labels": {LABEL: "object"}},
        {"labels": {f"{LABEL}/name": "g", f"{LABEL}/min-available": "2"}},
        {"annotations": marks("g", 2)},
        {"annotations": marks("object", 3)},
        {"annotations": marks("g", 3), "labels": {f"{LABEL}/min-available": "2"}},
    ],
)
def test_every_way_to_declare_a_minimum(declared):
    group = resource(
        "scheduling.sigs.k8s.io/v1alpha1", "PodGroup", "object", namespace="ml", spec={"minMember": 2}
    )

    assert len(placed(plan([*NODES, group, *(pod(name, 8, **declared) for name in "abc")]))) == 2


def test_each_gang_of_a_group_needs_its_own_minimum():
    groups = json.dumps(["ml/small", "ml/large"])
    small = [pod(name, 1, annotations=marks("small", 1, groups=groups)) for name in "ab"]
    large = pod("c", 8, annotations=marks("large", 1, groups=groups))

    assert placed(plan([*NODES, *small, large])) == ["ml/a", "ml/c"]


@pytest.mark.parametrize(
    ("declared", "code"),
    [
        ({"labels": {LABEL: "absent"}, "annotations": marks("g", 2)}, "BadGang"),
        ({"annotations": marks("g", "two")}, "BadGang"),
        ({"annotations": marks("g", 2, groups="[")}, "BadGang"),
        ({"annotations": marks("g", 2, groups='["ml/g", "ml/other"]')}, "MissingMembers"),
        (
            {
                "annotations": marks(
                    "g", 2, network_topology_spec='{"gatherStrategy": [{"strategy": "MustGather"}]}'
                )
            },
            "UnmodelledRule",
        ),
    ],
)
def test_a_gang_that_room_would_not_start_is_held(declared, code):
    assert codes(plan([*NODES, pod("a", 8, **declared), pod("b", 8, **declared)])) == [code]


@pytest.mark.parametrize(("minimum", "reason"), [(1, None), (2, "GangMember")])
def test_a_minimum_of_one_is_no_gang(minimum, reason):
    assert why_it_stays([*NODES, *running("a", "n1", annotations=marks("g", minimum))], "a") == reason


def test_under_only_waiting_the_members_that_run_do_not_count():
    def half_started(policy, *waiting):
        declared = {"annotations": marks("g", 2, match_policy=policy)}
        return plan([*NODES, pod("a", 8, "n0", **declared), *(pod(name, 8, **declared) for name in waiting)])

    assert placed(half_started("waiting-and-running", "b")) == ["ml/b"]
    assert codes(half_started("only-waiting", "b")) == ["MissingMembers"]
    assert placed(half_started("only-waiting", "b", "c")) == ["ml/b", "ml/c"]
