"""Koordinator's Reservations, with a stand-in for koord-scheduler: see `tests.plane.koordinator`."""

import pytest

from tests import objects
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_rivals import RIVALS, stopping
from tests.plane import koordinator
from tests.plane.koordinator import SCHEDULER, reservation
from tests.plane.kubelet import everybody
from tests.plane.proxy import EVICTION
from tests.plane.waiting import wait_for

PINNED = {"gpu-defrag.dev/move": "never"}


@pytest.fixture(autouse=True)
def running_koordinator(cluster):
    with koordinator.running(cluster):
        yield


def send_rivals(cluster):
    """Until the fence has refused each. They come through koord-scheduler: no other sees a Reservation."""
    names = {f"rival-{index}" for index in range(RIVALS)}
    spec = {"labels": {"app": "rival"}, "tolerations": objects.TOLERATE_ALL, "schedulerName": SCHEDULER}
    cluster.create(*(objects.pod(name, **spec) for name in names))

    def refused():
        return {w.name for w in cluster.writes("admin") if w.resource == "pods/binding" and not w.applied}

    wait_for(lambda: names <= refused())


def test_a_pending_reservation_gets_room_despite_a_kill_and_rivals_and_its_owner_costs_no_more(cluster):
    scenarios.fragment(cluster, scenarios.SIMPLE)
    ran_before = outcomes.running_apps(cluster)
    cluster.create(reservation("peak", 4), objects.job(GANG, 4, schedulerName=SCHEDULER))
    wait_for(lambda: cluster.pods(GANG))
    plans = {plan["gang"]["name"]: plan for plan in cluster.plans()}
    cluster.kubelet.behave(never_stops=everybody)

    assert kill_after(cluster, 1, EVICTION)
    send_rivals(cluster)
    cluster.kubelet.behave()
    cluster.defrag("run", "--once")

    assert (plans["peak"]["evictions"], plans[GANG]["verdict"]) == (2, "skipped")
    slot = plans["peak"]["placements"][0]["node"]
    assert cluster.api.get("Reservation", "peak")["status"]["nodeName"] == slot
    outcomes.assert_carried_out(cluster, plans["peak"], ran_before)
    events = cluster.api.list("Event", "default", fieldSelector="involvedObject.name=peak")
    assert {event["reason"] for event in events} == {"MakingRoom", "RoomMade"}


def test_an_owner_gets_what_its_reservation_lacks_while_another_is_let_into_its_own(cluster):
    placed = [
        (objects.deployment("web", 2), ["n1"]),
        (objects.deployment("pinned", 4, annotations=PINNED), ["n2"]),
    ]
    cluster.lay_out([objects.node("n1"), objects.node("n2")], placed)
    cluster.create(reservation("mine", 6, "n1"), reservation("theirs", 2, "n2", app="other"))
    cluster.create(objects.job(GANG, 8, schedulerName=SCHEDULER))
    wait_for(lambda: cluster.pods(GANG))
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()
    cluster.kubelet.behave(never_stops=everybody)

    run = cluster.start_defrag("run", "--once")
    wait_for(lambda: stopping(cluster))
    cluster.create(objects.pod("other", 2, labels={"app": "other"}, schedulerName=SCHEDULER))
    [other] = cluster.wait_until_running("other")
    assert outcomes.phases(cluster) != ["Succeeded"]
    cluster.kubelet.behave()

    assert run.wait() == 0
    assert other["spec"]["nodeName"] == "n2"
    outcomes.assert_carried_out(cluster, plan, ran_before)
