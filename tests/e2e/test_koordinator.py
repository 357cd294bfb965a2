"""Koordinator's Reservations, gangs, quotas and load, under the scheduler of `tests.plane.koordinator`."""

import pytest

from tests import objects, recorded
from tests.e2e import outcomes, scenarios
from tests.e2e.scenarios import GANG
from tests.e2e.test_crashes import kill_after
from tests.e2e.test_rivals import RIVALS, stopping
from tests.objects import GPU
from tests.offline import codes
from tests.plane import koordinator
from tests.plane.koordinator import MEMBER, QUOTA, SCHEDULER, reservation
from tests.plane.kubelet import everybody
from tests.plane.proxy import EVICTION
from tests.plane.waiting import wait_for

PINNED = {"gpu-defrag.dev/move": "never"}


@pytest.fixture(autouse=True)
def running_koordinator(cluster, tmp_path):
    with koordinator.running(cluster, tmp_path):
        yield


def deployment(name, gpus, **options):
    return objects.deployment(name, gpus, schedulerName=SCHEDULER, **options)


def fragment(cluster, layout):
    placed = {n: [deployment(f"{n}-{i}", gpus) for i, gpus in enumerate(layout[n])] for n in layout}
    koordinator.lay_out(cluster, placed)


def submit(cluster, gpus, pods=1, **options):
    cluster.create(objects.job(GANG, gpus, pods, schedulerName=SCHEDULER, **options))
    cluster.wait_until_refused(GANG, pods)


def send_rivals(cluster):
    """Until the fence has refused each. They come through koord-scheduler: no other sees a Reservation."""
    names = {f"rival-{index}" for index in range(RIVALS)}
    spec = {"labels": {"app": "rival"}, "tolerations": objects.TOLERATE_ALL, "schedulerName": SCHEDULER}
    cluster.create(*(objects.pod(name, **spec) for name in names))

    def refused():
        writes = cluster.writes(koordinator.USER)
        return {write.name for write in writes if write.resource == "pods/binding" and not write.applied}

    wait_for(lambda: names <= refused())


def run_despite_a_kill_and_rivals(cluster):
    cluster.kubelet.behave(never_stops=everybody)
    assert kill_after(cluster, 1, EVICTION)
    send_rivals(cluster)
    cluster.kubelet.behave()
    cluster.defrag("run", "--once")


def assert_each_pod_has_cards_of_its_own(cluster):
    """A pod that we bound would have none, and one that the fence refused could keep another node's."""
    bound = [pod for pod in cluster.pods() if "nodeName" in pod["spec"]]
    for pod in bound:
        node, limits = pod["spec"]["nodeName"], pod["spec"]["containers"][0]["resources"]["limits"]
        assert [card.split("-")[1] for card in koordinator.cards_of(pod)] == [node] * int(limits[GPU])
    cards = [card for pod in bound for card in koordinator.cards_of(pod)]
    assert len(cards) == len(set(cards))


def test_a_pending_reservation_gets_room_despite_a_kill_and_rivals_and_its_owner_costs_no_more(cluster):
    fragment(cluster, scenarios.SIMPLE)
    ran_before = outcomes.running_apps(cluster)
    cluster.create(reservation("peak", 4, pod={"priority": 0}))  # Without one, it would preempt.
    wait_for(lambda: cluster.api.get("Reservation", "peak").get("status"))
    submit(cluster, 4)
    plans = {plan["gang"]["name"]: plan for plan in cluster.plans()}
    recorded.save(cluster, "koordinator-reservation")

    run_despite_a_kill_and_rivals(cluster)

    assert (plans["peak"]["evictions"], plans[GANG]["verdict"]) == (2, "skipped")
    outcomes.assert_carried_out(cluster, plans["peak"], ran_before)
    [owner], slot = cluster.pods(GANG), plans["peak"]["placements"][0]["node"]
    wait_for(lambda: cluster.api.get("Reservation", "peak")["status"]["phase"] == "Succeeded")
    status = cluster.api.get("Reservation", "peak")["status"]
    assert (status["nodeName"], owner["spec"]["nodeName"]) == (slot, slot)
    assert koordinator.owned_by(owner).items() <= status.items()
    assert_each_pod_has_cards_of_its_own(cluster)
    events = cluster.api.list("Event", "default", fieldSelector="involvedObject.name=peak")
    assert {event["reason"] for event in events} >= {"MakingRoom", "RoomMade"}


def test_an_owner_gets_what_its_reservation_lacks_while_another_is_let_into_its_own(cluster):
    placed = {"n1": [deployment("web", 2)], "n2": [deployment("pinned", 4, annotations=PINNED)]}
    koordinator.lay_out(cluster, placed)
    cluster.create(reservation("mine", 6, pod={"nodeName": "n1"}))
    cluster.create(reservation("theirs", 2, app="other", pod={"nodeName": "n2"}))
    wait_for(lambda: all(each.get("status", {}).get("nodeName") for each in cluster.api.list("Reservation")))
    submit(cluster, 8)
    ran_before = outcomes.running_apps(cluster)
    [plan] = cluster.plans()
    recorded.save(cluster, "koordinator-owner")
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


def test_a_gang_starts_whole_despite_a_kill_and_rivals(cluster):
    fragment(cluster, {"n1": [2], "n2": [2], "n3": [4]})
    ran_before = outcomes.running_apps(cluster)
    cluster.create(koordinator.pod_group("group", 2))
    submit(cluster, 8, pods=2, labels={MEMBER: "group"})
    [plan] = cluster.plans()
    recorded.save(cluster, "koordinator-gang")

    run_despite_a_kill_and_rivals(cluster)

    assert (len(plan["placements"]), plan["evictions"]) == (2, 2)
    outcomes.assert_carried_out(cluster, plan, ran_before)
    assert "failed" not in cluster.api.get("Job", GANG)["status"]
    assert_each_pod_has_cards_of_its_own(cluster)


def test_nobody_is_evicted_while_a_quota_or_a_busy_node_would_keep_a_pod_from_starting(cluster):
    cluster.create(koordinator.elastic_quota("research", 4), koordinator.elastic_quota("serving", 2))
    web, pinned = deployment("web", 2, labels={QUOTA: "serving"}), deployment("pinned", 4, annotations=PINNED)
    koordinator.lay_out(cluster, {"n1": [web], "n2": [pinned]})
    submit(cluster, 8, labels={QUOTA: "research"})

    def allow(quota, gpus):
        cluster.api.patch("ElasticQuota", quota, {"spec": {"max": {GPU: str(gpus)}}})

    def wait_until_kept_by(code):
        wait_for(lambda: code in codes(cluster.plans()[0]))

    wait_until_kept_by("Quota")
    recorded.save(cluster, "koordinator-quota")
    koordinator.report_load(cluster, "n2", 48)
    allow("research", 8)
    wait_until_kept_by("NodeLoad")
    recorded.save(cluster, "koordinator-load")
    koordinator.report_load(cluster, "n2", 40)

    [move] = outcomes.plan_and_run(cluster)["moves"]

    assert (move["to"], move["method"]) == ("n2", "evict")  # Its quota has no room for a second copy.
