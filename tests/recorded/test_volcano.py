"""Clusters as Volcano 1.15.1 left them."""

import pytest

from tests import offline, recorded
from tests.export.checks import check_export
from tests.offline import codes


def train(name):
    plans = recorded.plans(recorded.load(f"volcano-{name}"))
    return plans.get("train") or plans["train-worker-0"]  # A gang of one is named for its pod.


def test_two_surges_gather_four_gpus():
    assert [move["method"] for move in train("fragmented")["moves"]] == ["surge", "surge"]


def test_a_gang_gets_one_hypernode():
    plan = train("hypernodes")
    assert (plan["evictions"], {each["node"] for each in plan["placements"]}) == (3, {"n1", "n2"})


def test_a_job_gives_up_its_last_worker():
    plan = train("elastic")
    assert (plan["verdict"], [each["pod"] for each in plan["shrinks"]]) == (
        "planned",
        ["ml/elastic-worker-3"],
    )


def test_a_capability_and_a_share_hold_their_gangs():
    plans = recorded.plans(recorded.load("volcano-shares"))
    assert codes(plans["train"]) == codes(plans["capped"]) == ["Quota"]


def test_a_job_that_would_not_be_admitted_again_stays():
    plan = train("overcommitted")
    assert (plan["moves"], "Quota" in codes(plan)) == ([], True)


@pytest.mark.parametrize("name", ["hypernodes", "shares", "overcommitted"])
def test_an_export_plans_the_same(name, tmp_path):
    check_export(offline.snapshot(recorded.load(f"volcano-{name}")), tmp_path)
