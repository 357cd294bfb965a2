"""Small fragmented clusters, each with one blocked gang called `train` and the plan for it."""

from functools import cache

from defrag import keys
from defrag.migration.record import new_plan
from defrag.migration.reservation import AUTOSCALER_MARKS
from defrag.planning.decide import decide
from defrag.state.demand import select
from tests import objects, offline
from tests.disruption.jobs import indexed, ray
from tests.objects import TOLERATE_ALL, fragmented
from tests.offline import SIMPLE, waiting_job


def _chain(**options):
    """The pod of n1 moves to n2, once the small pod there has moved to n3."""
    unowned = objects.pod("fixed", 4, "n2")
    return [*fragmented({"n1": [4], "n2": [2], "n3": [6]}, **options), unowned]


def _pair_of(owner):
    """Both of the owner's pods have to leave n1."""
    pods = [objects.pod_of(owner, f"{owner['metadata']['name']}-{index}", "n1") for index in range(2)]
    return [objects.node("n1"), owner, *pods, objects.node("n2", 2), objects.node("n3", 2), *waiting_job(8)]


_TEN_MINUTES = {"startupProbe": {"periodSeconds": 10, "failureThreshold": 60}}
_H100 = {"nvidia.com/gpu.product": "H100"}
_WEB = objects.replica_set("web", 2, 3)
SCENARIOS = {
    "simple": [*fragmented(SIMPLE), *waiting_job(4)],
    "chain": [*_chain(), *waiting_job(8)],
    "budgeted": [*_pair_of(objects.replica_set("web", 2, 2)), objects.budget("web", {"app": "web"})],
    "siblings": [
        *_pair_of(_WEB),
        *(
            objects.node("n4", 2),
            objects.pod_of(_WEB, "web-2", "n4"),
            objects.budget("web", {"app": "web"}, 2),
        ),
    ],
    "unbudgeted": _pair_of(objects.replica_set("web", 2, 2)),
    "gang": [*fragmented({"n1": [2], "n2": [2], "n3": [6], "n4": [6]}), *waiting_job(8, pods=2)],
    "tolerant": [*_chain(tolerations=TOLERATE_ALL), *waiting_job(8, tolerations=TOLERATE_ALL)],
    "stateful": _pair_of(objects.stateful_set("db", 2, 2)),
    "job": _pair_of(objects.job("batch", 2, 2)),
    "job under a budget": [*_pair_of(objects.job("batch", 2, 2)), objects.budget("batch", {"app": "batch"})],
    "slow to start": [*_chain(probes=_TEN_MINUTES), *waiting_job(8)],
    "mixed hardware": [
        *(objects.node(name, gpus, labels=_H100) for name, gpus in (("h1", 8), ("h2", 4), ("h3", 6))),
        *(objects.node("t4", 4), *objects.running("serve", "h1", 4), *waiting_job(8)),
    ],
    "notice": [*_chain(annotations={keys.NOTICE: "2m"}), *waiting_job(8)],
}
_PAIR = [objects.node("n1"), objects.node("n2")]
YIELDING = {
    "shrink": [*_PAIR, *ray(["n1"] * 4, minimum=1), objects.pod("fixed", 6, "n2"), *waiting_job(6)],
    "restart": [*_PAIR, *indexed("old", ["n1", "n2"], 4), *waiting_job(8)],
    "late restart": [
        *(*_PAIR, *indexed("old", ["n1", "n2"], 4, annotations={keys.NOTICE: "1m"})),
        *(*objects.running("a", "n1", 2), *objects.running("b", "n2", 2)),
        *(objects.node("n3", 2), objects.node("n4", 2), *waiting_job(8)),
    ],
    "deadlock": [*_PAIR, *indexed("train", ["n1", None], 8, {}), *indexed("old", ["n2", None], 8, {})],
}
"""In these, a framework stops the pods."""


def _with_marks_of_others(item):
    if item["kind"] != "Node":
        return item
    marks = {"example.com/team": "ml", AUTOSCALER_MARKS[0]: "true", AUTOSCALER_MARKS[1]: "false"}
    taint = {"key": "example.com/spot", "effect": "PreferNoSchedule"}
    marked = offline.changed(item, metadata={"annotations": marks}, spec={"taints": [taint]})
    return item if item["metadata"]["name"] == "n2" else marked


@cache
def planned(name):
    """The situation, and its plan."""
    context = offline.context(map(_with_marks_of_others, (SCENARIOS | YIELDING)[name]), break_deadlocks=True)
    [decision] = decide(context, select(context.state, "ml/train"))
    return context, new_plan(decision, context, "plan")
