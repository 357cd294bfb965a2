"""Clusters that JobSet 0.12.0 and LeaderWorkerSet 0.10.0 made, with their webhooks."""

import pytest

from tests import recorded


@pytest.mark.parametrize(
    ("name", "gang", "nodes"),
    [
        ("jobset-exclusive", "train", ["a1", "a2"]),
        ("jobset-in-order", "train", ["n1", "n2"]),
        ("leaderworkerset-exclusive", "train-0", ["a1", "a2"]),
    ],
)
def test_room_is_made_for_the_first_pod_and_for_the_one_that_waits_for_it(name, gang, nodes):
    entry = recorded.plans(recorded.load(name))[gang]

    assert (entry["evictions"], sorted(each["node"] for each in entry["placements"])) == (2, nodes)


def test_a_restarted_follower_is_not_tied_to_the_rack_of_its_old_leader():
    entry = recorded.plans(recorded.load("jobset-restart"))["train"]

    assert sorted(move["to"] for move in entry["moves"]) == ["b1", "b2"]
