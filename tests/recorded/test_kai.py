"""Plans on what KAI 0.17.0 wrote."""

from tests import recorded
from tests.offline import codes, why_it_stays


def pod_of(items, app):
    pods = (each["metadata"] for each in items if each["kind"] == "Pod")
    return next(pod["name"] for pod in pods if pod["labels"]["app"] == app)


def test_a_job_and_a_preemptible_deployment_make_room_for_a_gang():
    plan = recorded.plans(recorded.load("kai-gang"))["train"]

    assert (plan["verdict"], len(plan["placements"])) == ("planned", 2)
    assert {move["from"]: move["method"] for move in plan["moves"]} == {"n1": "evict", "n2": "surge"}


def test_a_deployment_is_not_preemptible_unless_it_says_so():
    items = recorded.load("kai-gang")

    assert why_it_stays(items, pod_of(items, "fixed-4"), gang_priority=1000) == "OptedOut"


def test_a_queue_at_its_limit_gets_no_room_and_gives_up_no_pod():
    plans = recorded.plans(recorded.load("kai-limit"))

    assert codes(plans["next"]) == ["Quota"]
    assert {"NoPlan", "Quota"} <= set(codes(plans["train"]))
