import json

import pytest

from tests.objects import node, pod, running
from tests.offline import changed, codes, plan, plan_all, why_it_stays

NODES = [node("n1"), node("n2")]
APP = {"schedulerName": "yunikorn", "labels": {"applicationId": "app"}}
PLACEHOLDER = {"internal.yunikorn.apache.org/placeholder": "true"}


def task(minimum):
    groups = json.dumps([{"name": "work", "minMember": minimum}])
    return {"yunikorn.apache.org/task-groups": groups, "yunikorn.apache.org/task-group-name": "work"}


def application(homes):
    real = [pod(f"real-{i}", 8, annotations=task(len(homes)), **APP) for i in range(len(homes))]
    marks = task(len(homes)) | PLACEHOLDER
    return [*real, *(pod(f"tg-{i}", 8, home, annotations=marks, **APP) for i, home in enumerate(homes))]


@pytest.mark.parametrize(
    ("homes", "placed"),
    [
        ([None, None], ["ml/tg-0", "ml/tg-1"]),
        (["n1", None], ["ml/tg-1"]),
        ([None], ["ml/tg-0"]),
        (["n1"], []),
    ],
)
def test_room_is_for_the_placeholders_and_never_for_the_pods_behind_them(homes, placed):
    entries = plan_all([*NODES, *application(homes)])

    assert sorted(each["pod"] for entry in entries for each in entry["placements"]) == placed


def test_placeholders_over_their_queues_quota_are_held():
    *others, last = application([None, None])
    skipped = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "SchedulingSkipped"}]}

    entries = plan_all([*NODES, *others, changed(last, status=skipped)])

    assert sorted(map(codes, entries)) == [["Preempting"], ["Quota"]]


def test_without_placeholders_the_real_pods_are_the_gang():
    pods = [pod(name, 8, annotations=task(2), **APP) for name in "ab"]

    assert len(plan([*NODES, *pods])["placements"]) == 2


def test_malformed_task_groups_are_held():
    assert codes(plan([*NODES, pod("a", 8, annotations=task("two"), **APP)])) == ["BadGang"]


@pytest.mark.parametrize(
    ("marks", "reason"), [({}, None), (task(1), None), (task(2), "GangMember"), (PLACEHOLDER, "GangMember")]
)
def test_who_stays(marks, reason):
    items = [*NODES, *running("a", "n1", annotations=marks, **APP), *running("b", "n1", **APP)]

    assert why_it_stays(items, "a") == reason
