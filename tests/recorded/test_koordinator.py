"""Clusters as Koordinator 1.8.0 left them."""

from tests import recorded
from tests.offline import codes


def plans(name):
    return recorded.plans(recorded.load(f"koordinator-{name}"))


def test_room_is_made_for_a_pending_reservation_and_not_for_its_owner():
    found = plans("reservation")

    assert (found["peak"]["evictions"], codes(found["train"])) == (2, ["Gated"])


def test_an_owner_costs_only_what_its_reservation_lacks():
    entry = plans("owner")["train"]

    assert [(move["from"], move["to"]) for move in entry["moves"]] == [("n1", "n2")]


def test_a_pod_group_is_planned_for_whole():
    entry = plans("gang")["train"]

    assert (len(entry["placements"]), entry["evictions"]) == (2, 2)


def test_a_gang_over_its_quota_is_skipped():
    assert codes(plans("quota")["train"]) == ["Quota"]


def test_a_busy_node_is_no_home():
    entry = plans("load")["train"]

    assert (entry["moves"], "NodeLoad" in codes(entry)) == ([], True)
