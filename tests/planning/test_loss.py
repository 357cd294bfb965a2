"""A plan is worth what it destroys."""

import pytest

from defrag import keys
from defrag.controllers.headroom import decide_headroom
from defrag.explain.what_if import Size, plan_virtual
from tests import objects, offline
from tests.disruption.jobs import indexed, ray
from tests.objects import node, running
from tests.offline import ago, changed, codes, plan, waiting_job, why_it_stays


def aged(items, **age):
    """Makes the pods among these as old as that."""
    when = ago(**age)
    return [
        changed(each, metadata={"creationTimestamp": when}, status={"startTime": when})
        if each["kind"] == "Pod"
        else each
        for each in items
    ]


def training(name, home, gpus, hours, **marks):
    job = objects.job(name, gpus, annotations={f"{keys.GROUP}/{key}": value for key, value in marks.items()})
    return aged([job, objects.pod_of(job, name, home)], hours=hours)


def blocked(*victims, waited_hours=1):
    """The gang needs all of n1, and n2 has room for four GPUs. After an hour it may lose 16 GPU-hours."""
    fixed = objects.pod("fixed", 4, "n2")
    return [node("n1"), node("n2"), fixed, *victims, *aged(waiting_job(8), hours=waited_hours)]


@pytest.mark.parametrize(
    ("hours", "marks", "flags", "lost"),
    [
        (4, {}, {}, 16),
        (60, {"checkpoint": "30m"}, {}, 2),
        (0.25, {"checkpoint": "30m"}, {}, 1),
        (60, {"checkpoint": "0s"}, {}, 0),
        (60, {"notice": "2m"}, {}, 0),
        (60, {}, {"assume_checkpoint": "1h"}, 4),
        (60, {"checkpoint": "2h"}, {"assume_checkpoint": "1h"}, 8),
        (60, {}, {"loss_ratio": "15"}, 240),
        (60, {}, {"loss_ratio": "inf"}, 240),
    ],
)
def test_a_job_loses_its_gpus_times_its_unsaved_time(hours, marks, flags, lost):
    entry = plan(blocked(*training("old", "n1", 4, hours, **marks)), **flags)

    assert (entry["verdict"], entry["gpuHoursLost"]) == ("planned", lost)


@pytest.mark.parametrize(
    ("hours", "marks", "flags"),
    [
        (4.01, {}, {}),
        (60, {"notice": "0s"}, {}),
        (60, {"checkpoint": "never"}, {"assume_checkpoint": "1m"}),
        (60, {}, {"loss_ratio": "14.9"}),
        (1, {}, {"loss_ratio": "0"}),
    ],
)
def test_a_plan_that_loses_more_than_the_allowance_is_skipped(hours, marks, flags):
    entry = plan(blocked(*training("old", "n1", 4, hours, **marks)), **flags)

    assert (entry["verdict"], codes(entry), entry["moves"]) == ("skipped", ["NotWorthIt"], [])


def test_the_refusal_says_what_would_be_lost_when_it_is_worth_it_and_what_lifts_it():
    entry = plan(blocked(*training("old", "n1", 4, 60)))

    assert entry["notWorthIt"] == {
        "pods": ["ml/old"],
        "gpuHoursLost": 240,
        "gpuHoursAllowed": 16,
        "worthItInSeconds": 56 * 3600,
    }
    for part in ("240 GPU-hours", "ml/old", "in 2d8h", keys.CHECKPOINT, "--loss-ratio 15"):
        assert part in entry["reasons"][0]["message"]


def test_a_loss_that_grows_as_fast_as_the_allowance_is_never_worth_it():
    entry = plan(blocked(*training("old", "n1", 4, 60)), loss_ratio="0.5")

    assert entry["notWorthIt"]["worthItInSeconds"] is None


def test_waiting_may_justify_another_plan_than_the_one_that_loses_least_today():
    slower = [node("n3"), *training("older", "n3", 2, 200)]
    entry = plan(blocked(*training("old", "n1", 4, 60), *slower), loss_ratio="0.5")

    assert entry["notWorthIt"]["pods"] == ["ml/old"]
    assert entry["notWorthIt"]["worthItInSeconds"] == 196 * 3600


def test_the_refusal_names_the_least_loss_and_not_the_fewest_evictions():
    younger = [node("n3"), *training("a", "n3", 2, 10), *training("b", "n3", 2, 10)]

    assert plan(blocked(*training("old", "n1", 4, 60), *younger))["notWorthIt"]["gpuHoursLost"] == 40


def test_two_replicas_go_rather_than_one_old_job_and_that_is_proven():
    replicas = [node("n3"), *running("a", "n3", 2), *running("b", "n3", 2)]
    entry = plan(blocked(*training("old", "n1", 4, 60), *replicas))

    assert [move["pod"] for move in entry["moves"]] == ["ml/a", "ml/b"]
    assert (entry["optimal"], entry["gpuHoursLost"]) == (True, 0)


def test_a_job_without_gpus_counts_as_having_one():
    job = objects.job("etl", 0, cpu="64")

    assert (
        plan(blocked(*aged([job, objects.pod_of(job, "etl", "n1")], hours=3), node("n3", 0)))["gpuHoursLost"]
        == 3
    )


def test_the_losses_of_all_victims_add_up():
    assert codes(plan(blocked(*training("a", "n1", 2, 5), *training("b", "n1", 2, 5)))) == ["NotWorthIt"]


def test_a_gang_that_no_loss_would_help_is_impossible():
    assert plan(blocked(*training("old", "n1", 5, 60), node("n3", 1)))["verdict"] == "impossible"


STOPPED_BY_A_FRAMEWORK = {
    "restart": [*indexed("old", ["n1", "n2"], 4)],
    "shrink": [*ray(["n1"] * 4, minimum=1), objects.pod("fixed", 6, "n2")],
}


@pytest.mark.parametrize("way", STOPPED_BY_A_FRAMEWORK)
def test_restarts_and_shrinks_count_too(way):
    items = [
        node("n1"),
        node("n2"),
        *aged(STOPPED_BY_A_FRAMEWORK[way], hours=60),
        *aged(waiting_job(6), hours=1),
    ]

    assert codes(plan(items)) == ["NotWorthIt"]
    assert plan(items, assume_checkpoint="30m")["gpuHoursLost"] == {"restart": 4, "shrink": 3}[way]


@pytest.mark.parametrize(("ratio", "verdict"), [("1", "planned"), ("0.4", "skipped")])
def test_a_suspension_counts_against_all_the_gpus_of_a_half_started_gang(ratio, verdict):
    halves = aged([*indexed("a", ["n1", None], 8, {}), *indexed("b", ["n2", None], 8, {})], hours=9)

    entries = offline.plan_all([node("n1"), node("n2"), *halves], break_deadlocks=True, loss_ratio=ratio)

    assert {entry["verdict"] for entry in entries} - {"impossible"} >= {verdict}
    assert sum(entry["gpuHoursLost"] for entry in entries) == (72 if verdict == "planned" else 0)


@pytest.mark.parametrize(("hours", "verdict"), [(2, "planned"), (2.1, "skipped")])
def test_headroom_has_one_hour_for_the_slots_that_it_lacks(hours, verdict):
    nodes = [node("n1"), node("n2"), node("free")]
    items = [*nodes, objects.pod("fixed", 4, "n2"), *training("old", "n1", 4, hours)]

    assert decide_headroom(offline.context(items, headroom="2x8"), {}).verdict == verdict


def test_what_if_shows_the_loss_and_applies_no_limit():
    items = [node("n1"), node("n2"), objects.pod("fixed", 4, "n2"), *training("old", "n1", 4, 60)]

    decision = plan_virtual(offline.context(items, loss_ratio="0"), Size(1, 8))

    assert (decision.verdict, decision.lost_gpu_minutes) == ("planned", 240 * 60)


@pytest.mark.parametrize(
    "marks", [{"checkpoint": "hourly"}, {"checkpoint": ""}, {"accepts": "downtime,rain"}]
)
def test_a_mark_that_we_cannot_read_keeps_the_pod(marks):
    assert why_it_stays([node("n1"), *training("old", "n1", 4, 1, **marks)], "old") == "UnknownMark"
