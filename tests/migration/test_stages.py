"""How long room is held for the pods that a gang makes once its first are Ready."""

from datetime import timedelta

import pytest

from defrag.migration.creation import new_plan
from defrag.migration.record import Phase
from defrag.migration.step import Observation, step
from defrag.planning.decide import decide
from defrag.state.demand import find_demands
from tests import objects, offline
from tests.disruption.jobs import RESTART
from tests.offline import NOW, changed
from tests.workloads.frameworks import child_job, jobset, replicated_job
from tests.workloads.sets import IN_ORDER

TWENTY_MINUTES = {"startupProbe": {"periodSeconds": 60, "failureThreshold": 20}}


def two_stages(gpus, **options):
    first = replicated_job("first", gpus)
    first["template"]["spec"]["template"]["spec"]["containers"][0] |= TWENTY_MINUTES
    owner = jobset(first, replicated_job("then", gpus), **IN_ORDER, **options)
    return owner, child_job(owner, "first"), child_job(owner, "then")


def starting(job, name, node, created):
    pod = objects.pod_of(job, name, node)
    status = {"startTime": NOW.isoformat(), "conditions": []}
    return changed(pod, metadata={"creationTimestamp": created.isoformat()}, status=status)


def admitting(items, **progress):
    context = offline.context(items)
    [decision] = decide(context, find_demands(context.state))
    plan = new_plan(decision, context, "x")
    return plan.with_progress(plan.spec.moves, requested=True, stopped=True, **progress).with_status(
        phase=Phase.ADMITTING
    )


def minutes_held(plan, items):
    for minute in range(60):
        context = offline.context(items, now=NOW + timedelta(minutes=minute))
        plan, _ = step(plan, Observation(context.state), context.settings)
        if plan.status.phase is Phase.RELEASING:
            return minute
    return None


@pytest.mark.parametrize(
    ("created", "minutes"),
    [pytest.param(-60, 25, id="as its probes allow"), pytest.param(1, 6, id="not if it was made again")],
)
def test_a_waiting_gangs_first_pod_gets_time_to_start(created, minutes):
    owner, first, _ = two_stages(8)
    before = [*objects.fragmented({"n1": [1], "n2": [1], "n3": [3, 3]}), objects.pod_of(first, "first")]
    plan = admitting([*before, owner, first], housed=True, done=True)
    pod = starting(first, "first", "n1", NOW + timedelta(seconds=created))

    assert minutes_held(plan, [objects.node("n1"), objects.node("n2"), owner, first, pod]) == minutes


def test_a_restarted_gangs_first_pod_gets_time_to_start():
    owner, first, then = two_stages(4, annotations=RESTART)
    nodes, old = [objects.node("n1"), objects.node("n2", 4), objects.node("n3", 4)], {"a": first, "b": then}
    running = [objects.pod_of(job, name, "n1") for name, job in old.items()]
    plan = admitting([*nodes, owner, first, then, *running, objects.pod("whole", 8)])
    [home] = (move.destination for move in plan.spec.moves if move.pod.name == "a")
    resumed = [owner, first, changed(then, spec={"suspend": True}), starting(first, "new", home, NOW)]

    assert minutes_held(plan, [*nodes, *resumed, objects.pod("whole", 8, "n1")]) == 25
