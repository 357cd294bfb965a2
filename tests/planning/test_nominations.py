"""A gang whose pods the scheduler has nominated is planned for only if that will not start it."""

import pytest

from defrag import keys
from tests import objects, offline
from tests.objects import fragmented, node, pod
from tests.offline import SIMPLE, ago, changed, codes, plan, plan_all, waiting_job


def nominated(pending, to):
    return changed(pending, status={"nominatedNodeName": to})


def terminating(name, gpus, **overdue):
    return changed(pod(name, gpus, "spare"), metadata={"deletionTimestamp": ago(**overdue)})


@pytest.mark.parametrize(
    ("residents", "outcome"),
    [
        pytest.param([terminating("a", 4, minutes=6)], ("planned", 2), id="its-victim-hangs"),
        pytest.param([terminating("a", 4, minutes=4)], ("skipped", 0), id="its-victim-is-stopping"),
        pytest.param(
            [terminating("a", 2, hours=1), terminating("b", 2, seconds=1)], ("skipped", 0), id="one-of-each"
        ),
        pytest.param([pod("a", 4, "spare")], ("skipped", 0), id="its-victim-is-not-deleted-yet"),
        pytest.param([], ("skipped", 0), id="it-is-about-to-be-bound"),
    ],
)
def test_a_lone_pod_is_left_to_the_scheduler_unless_its_victim_hangs(residents, outcome):
    entry = plan([*fragmented(SIMPLE), node("spare", 4), *residents, nominated(pod("p", 4), "spare")])

    assert (entry["verdict"], entry["evictions"]) == outcome
    assert ("Preempting" in codes(entry)) == (entry["verdict"] == "skipped")


def test_a_nomination_to_a_node_that_is_gone_holds_nothing_up():
    assert plan([*fragmented(SIMPLE), nominated(pod("p", 4), "gone")])["evictions"] == 2


def half_nominated(**options):
    job, first, second = waiting_job(4, 2, **options)
    return [*fragmented(SIMPLE), node("spare", 4), job, nominated(first, "spare"), second]


def test_the_room_of_a_member_that_waits_at_permit_is_its_gangs():
    entry = plan(half_nominated())

    assert (entry["verdict"], entry["evictions"], entry["optimal"]) == ("planned", 2, True)
    assert "spare" in {each["node"] for each in entry["placements"]}


def test_half_a_gang_is_left_alone_while_its_preemption_goes_on():
    assert codes(plan([*half_nominated(), terminating("a", 4, seconds=1)])) == ["Preempting"]


@pytest.mark.parametrize("priority", [-1, 1])
def test_a_gang_that_gets_no_plan_keeps_its_nominated_room_from_the_others(priority):
    items = [*half_nominated(), pod("rival", 4, priority=priority)]

    entries = plan_all(items, max_evictions="0")

    assert [entry["placements"] for entry in entries] == [[], []]


def test_of_more_pods_than_a_gang_needs_the_nominated_ones_count():
    group = {"scheduling.x-k8s.io/pod-group": "g"}
    *others, last = (pod(name, 4, labels=group) for name in "abc")
    items = [*fragmented(SIMPLE), node("spare", 4), objects.pod_group("g", 2), *others]

    assert plan([*items, nominated(last, "spare")])["evictions"] == 2


def test_a_seat_takes_the_place_of_a_nomination():
    state = offline.context(half_nominated()).state
    occupancy, [nominee] = state.actual.copy(), state.nominees

    occupancy.add(nominee, "n2")

    assert occupancy.free("spare", objects.GPU) == 4


def test_members_that_are_nominated_for_the_same_room_in_turn_preempt_nobody():
    *items, second = half_nominated()

    entry = plan([*items, nominated(second, "spare")])

    assert (entry["verdict"], entry["evictions"]) == ("planned", 2)


@pytest.mark.parametrize(
    ("tainted", "tolerations", "free"),
    [
        pytest.param(True, objects.TOLERATE_ALL, 8, id="the-fence-will-refuse-it"),
        pytest.param(False, [], 8, id="the-slot-is-open-to-a-queue"),
        pytest.param(True, [], 7, id="it-was-nominated-before-the-taint"),
    ],
)
def test_a_rival_that_is_about_to_be_bound_holds_no_room_on_a_reserved_node(tainted, tolerations, free):
    taints = [{"key": keys.TAINT, "value": "v", "effect": "NoSchedule"}] if tainted else []
    reserved = node("n1", annotations={keys.RESERVATION: "{}"}, taints=taints)

    state = offline.context([reserved, nominated(pod("rival", tolerations=tolerations), "n1")]).state

    assert state.actual.free("n1", objects.GPU) == free
