"""How many packing hints each node should have."""

import json
import random

import pytest

from defrag import keys, settings
from defrag.capacity.grades import Grader, karpenters_node
from defrag.controllers.hints import misgraded
from defrag.export.anonymize import anonymize
from defrag.kube.nodes import Node
from defrag.scheduling.hints import LAST, UNNEEDED, grade
from defrag.scheduling.node_rules import DELETION_CANDIDATE
from tests import dra_objects, objects, offline
from tests.export.checks import reopened

KARPENTERS = {"karpenter.sh/nodepool": "pool"}
LAYOUT = {"full": [4, 4], "seven": [4, 2, 1], "half": [4], "one": [1], "empty": []}


def hints(count):
    return [{"key": key, "effect": "PreferNoSchedule"} for key in keys.HINTS[:count]]


def grader(**flags):
    return Grader(settings.load(flags, {}, None))


def grades(items, **flags):
    return grader(**flags).grades(offline.snapshot(items))


@pytest.mark.parametrize("total", [2, 3, 4, 6, 7, 8, 10, 16, 72])
def test_a_fuller_node_never_ranks_behind_and_an_empty_one_always_does(total):
    ranks = [grade(free, total) for free in range(-1, total + 1)]

    assert ranks == sorted(ranks)
    assert ranks[-2] < ranks[-1] <= LAST < UNNEEDED == len(keys.HINTS)
    assert 300 * (LAST - ranks[0]) / LAST <= 100  # In the scheduler's points.


def test_a_node_of_one_gpu_is_never_written_again():
    assert grade(0, 1) == grade(1, 1)


@pytest.mark.parametrize("build", [objects.fragmented, dra_objects.fragmented], ids=["plugin", "dra"])
def test_gpu_nodes_are_graded_by_what_is_free(build):
    items = [*build(LAYOUT), objects.node("cpu", 0), objects.pod("waits", 8)]

    assert grades(items) == {"full": 8, "seven": 8, "half": 10, "one": 11, "empty": 12}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        pytest.param({"unschedulable": True}, 9, id="cordoned"),
        pytest.param({"annotations": {keys.RESERVATION: "{}"}}, LAST, id="reserved"),
        pytest.param(
            {"taints": [{"key": DELETION_CANDIDATE, "effect": "PreferNoSchedule"}]}, UNNEEDED, id="unneeded"
        ),
        pytest.param({"labels": {"nvidia.com/gpu.sharing-strategy": "time-slicing"}}, LAST, id="shared"),
        pytest.param({"labels": {"pool": "other"}}, None, id="out of scope"),
    ],
)
def test_special_nodes(options, expected):
    items = [objects.node("n", **options), objects.pod("p", 6, "n")]

    assert grades(items, node_selector="pool!=other").get("n") == expected


@pytest.mark.parametrize("build", [objects.fragmented, dra_objects.fragmented], ids=["plugin", "dra"])
def test_counting_only_what_changed_gives_what_a_full_count_does(build):
    everything, chance, kept = build(LAYOUT), random.Random(0), grader()
    absent, seen = set(), set()
    for _ in range(80):
        absent = absent ^ {chance.randrange(len(everything))} if len(absent) < 6 else set()
        items = [each for index, each in enumerate(everything) if index not in absent]

        expected = grades(items)
        assert kept.grades(offline.snapshot(items)) == expected
        seen.add(json.dumps(expected, sort_keys=True))
    assert len(seen) > 5


@pytest.mark.parametrize(
    ("items", "is_found"),
    [
        pytest.param([objects.node("k", labels=KARPENTERS)], True, id="plugin"),
        pytest.param(dra_objects.node("k", labels=KARPENTERS), True, id="dra"),
        pytest.param([objects.node("k", 0, labels=KARPENTERS)], False, id="no GPUs"),
    ],
)
def test_only_a_gpu_node_of_karpenters_rules_hints_out(items, is_found):
    context = offline.context([objects.node("n"), *items])

    assert bool(karpenters_node(context.state.source, context.settings)) is is_found


def test_only_wrong_hints_are_written_and_the_nodes_that_lack_most_come_first():
    present = {"right": 9, "fuller": 12, "new": 0, "emptier": 8, "no-longer": 8, "cpu": 0}
    nodes = offline.snapshot([objects.node(name, taints=hints(n)) for name, n in present.items()]).all(Node)

    due = misgraded(nodes, {"right": 9, "fuller": 11, "new": 12, "emptier": 9})

    assert [node.name for node in due] == ["new", "emptier", "fuller", "no-longer"]


def test_hints_survive_an_anonymous_snapshot(tmp_path):
    renamed, _ = anonymize(offline.snapshot([objects.node("n", taints=hints(LAST))]))

    assert [len(node.hints) for node in reopened(renamed, tmp_path).all(Node)] == [LAST]
