"""What a queue shows in the middle of a plan must not be taken for the plan's failure."""

from defrag.migration.creation import new_plan
from defrag.migration.demand import find_demand
from defrag.migration.record import Phase
from defrag.migration.step import Observation, step
from defrag.planning.decide import decide
from defrag.state.demand import find_demands
from tests import kueue_objects as kueue
from tests import objects, offline
from tests.disruption.jobs import RESTART, marked
from tests.offline import changed
from tests.workloads import test_volcano as volcano


def planned(items):
    context = offline.context(items)
    [decision] = decide(context, find_demands(context.state))
    return new_plan(decision, context, "x")


def test_room_that_kueue_still_books_for_the_restarted_gang_is_waited_for():
    old, gang = (
        changed(marked(kueue.job("old", 2, 2), RESTART), spec={"suspend": False}),
        kueue.job("train", 8),
    )
    booked = kueue.workload(old, kueue.admitted({"n1": 2}))
    others = [kueue.node("n1"), kueue.node("n2", "r2", gpus=4), *kueue.queues(), gang]
    others.append(kueue.workload(gang, kueue.refused(kueue.NO_FIT)))
    pods = [objects.pod_of(old, f"old-{index}", "n1") for index in range(2)]
    plan = planned([*others, old, booked, *pods])
    plan = plan.with_progress(plan.spec.moves, requested=True, stopped=True).with_status(
        phase=Phase.ADMITTING
    )
    context = offline.context([*others, old, changed(booked, spec={"active": False})])

    def phase_after(plan):
        return step(plan, Observation(context.state), context.settings)[0].status.phase

    assert phase_after(plan) is Phase.ADMITTING
    assert phase_after(plan.with_status(opened=True)) is not Phase.ADMITTING


def test_volcano_may_try_no_node_for_a_gang_whose_own_plan_is_under_way():
    plan = planned([*volcano.cluster(), volcano.group("train", 2), *(volcano.member(n, 8) for n in "ab")])
    context = offline.context([*volcano.cluster(), *volcano.untried_gang()])

    assert find_demand(plan, context, ()).gang.hold is None
    assert find_demand(plan.with_status(phase=Phase.PROPOSED), context, ()).gang.hold.reason == "Quota"
