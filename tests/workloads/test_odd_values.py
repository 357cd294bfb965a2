"""No value that a framework's label, annotation or count may hold stops the planning for other gangs."""

import json

import pytest

from defrag import keys
from defrag.controllers.restore import in_full
from defrag.export.anonymize import anonymize
from defrag.workloads.registry import VOCABULARY
from tests import objects
from tests.disruption.jobs import ALLOW, indexed, marked, pytorch, ray
from tests.objects import fragmented, node, pod
from tests.offline import SIMPLE, changed, codes, plan_all, snapshot, waiting_job, why_it_stays
from tests.plane.koordinator import SCHEDULER, reservation
from tests.workloads import test_kai, test_leaderworkerset, test_volcano

DIGITS = "9" * 5000
DEEP = '{"a":' * 50_000 + "1" + "}" * 50_000
ODD = {
    "5000-digits": DIGITS,
    "absurd-count": "999999999",
    "deep-list": "[" * 50_000 + "]" * 50_000,
    "deep-object": DEEP,
    "deep-field": f'[{{"name": "a", "minMember": 2, "other": {DEEP}}}]',
    "absurd-field": json.dumps([{"name": name, "minMember": 10**4300 - 1} for name in "ab"]),
    "superscript": "²",
}
ELSEWHERE = {"nodeSelector": {"pool": "odd"}}
KOORDINATOR = {
    "gang.scheduling.koordinator.sh/name": "g",
    "gang.scheduling.koordinator.sh/min-available": "2",
}
YUNIKORN = {"schedulerName": "yunikorn", "labels": {"applicationId": "app"}}


def others(items):
    """Checks that a sound gang beside these objects gets its plan, and returns the other gangs' entries."""
    cluster = [*fragmented(SIMPLE), node("odd", 0), *waiting_job(4, name="sound"), *items]
    anonymize(snapshot(cluster))
    entries = {entry["gang"]["name"]: entry for entry in plan_all(cluster)}
    assert entries.pop("sound")["evictions"] == 2
    return list(entries.values())


def with_mark(item, key, value):
    sections = {name: item["metadata"][name] | {key: value} for name in ("labels", "annotations")}
    return changed(item, metadata=sections)


def lws_group():
    owner = test_leaderworkerset.lws(2, 1)
    return [owner, *test_leaderworkerset.group(owner, 0, 1, None, None, **ELSEWHERE)]


@pytest.mark.parametrize("value", ODD.values(), ids=ODD)
def test_any_key_of_any_framework_may_hold_anything(value):
    items = [
        *lws_group(),
        *pytorch(["odd"] * 2, gpus=0),
        *indexed("old", ["odd"], 0, ALLOW, job_spec={"backoffLimitPerIndex": 1}),
        pod("koord", annotations=KOORDINATOR, schedulerName=SCHEDULER, **ELSEWHERE),
        pod("yuni", **YUNIKORN, **ELSEWHERE),
        pod("kueue", labels={"kueue.x-k8s.io/pod-group-name": "g"}, **ELSEWHERE),
        reservation("r", 0, "odd"),
    ]
    for key in (*VOCABULARY.settings, *VOCABULARY.documents):
        others([with_mark(each, key, value) for each in items])


@pytest.mark.parametrize(
    ("items", "key", "value"),
    [
        (lws_group(), "leaderworkerset.sigs.k8s.io/size", "5000-digits"),
        (lws_group(), "leaderworkerset.sigs.k8s.io/size", "absurd-count"),
        ([pod("a", labels={keys.GANG: "g"})], keys.GANG_SIZE, "5000-digits"),
        ([pod("a", annotations=KOORDINATOR)], "gang.scheduling.koordinator.sh/groups", "deep-list"),
        (
            [pod("a", annotations=KOORDINATOR)],
            "gang.scheduling.koordinator.sh/network-topology-spec",
            "deep-object",
        ),
        ([pod("a", **YUNIKORN)], "yunikorn.apache.org/task-groups", "deep-field"),
        ([pod("a", **YUNIKORN)], "yunikorn.apache.org/task-groups", "absurd-field"),
    ],
)
def test_an_unreadable_gang_is_held(items, key, value):
    [entry] = others([with_mark(each, key, ODD[value]) for each in items])

    assert codes(entry) == ["BadGang"]


def test_a_pod_whose_index_or_failures_are_unreadable_stays():
    job, only = indexed("old", ["n1"], 1, ALLOW, job_spec={"backoffLimitPerIndex": 1})
    failed = with_mark(only, "batch.kubernetes.io/job-index-failure-count", DIGITS)
    training, *peers, last = pytorch(["n1"] * 3)
    unnumbered = with_mark(last, "training.kubeflow.org/replica-index", DIGITS)

    assert why_it_stays([node("n1"), job, failed], "old-0") == "JobWouldFail"
    assert why_it_stays([node("n1"), training, *peers, unnumbered], "train-worker-2") == "NotReplaced"


@pytest.mark.parametrize(
    "pattern", ["(", "n{99999999999}", f"n{{{DIGITS}}}", "(" * 5000 + ")" * 5000], ids=len
)
def test_a_pattern_that_does_not_compile_chooses_no_node(pattern):
    rack = test_volcano.hypernode("r", 1, "rack", "Node", {"regexMatch": {"pattern": pattern}})

    [entry] = others([rack, *test_volcano.gang(networkTopology={"highestTierAllowed": 1})])

    assert entry["placements"] == []


def test_an_absurd_pod_group_is_held():
    group = test_volcano.group("huge", 2**31 - 1, "Pending", minResources={objects.GPU: "8"})

    assert [codes(entry) for entry in others([group])] == [["BadGang"]]


def test_subgroups_that_are_nested_without_end_are_held():
    chain = [{"name": f"s{depth + 1}", "parent": f"s{depth}" if depth else ""} for depth in range(2000)]

    [entry] = others([test_kai.group(subGroups=chain), test_kai.member("a", "s2000")])

    assert codes(entry) == ["BadGang"]


@pytest.mark.parametrize("was", [DEEP, json.dumps({"replicas": 10**30})], ids=["deep", "absurd"])
def test_an_unreadable_shrink_mark_restores_nothing(was):
    cluster, *pods = ray(["n1"])
    mark = f'{{"gpu": {{"plan": "p", "now": {{"replicas": 1}}, "was": {was}}}}}'
    cluster = changed(marked(cluster, {keys.SHRUNK: mark}), metadata={"labels": {keys.SHRUNK: "true"}})

    [amendment] = in_full(snapshot([cluster, *pods]))

    assert all(step["path"].startswith("/metadata") for step in amendment.patch)
