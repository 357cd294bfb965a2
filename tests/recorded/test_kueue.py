"""Plans on what Kueue 0.19.2 and its webhooks wrote."""

from tests import recorded
from tests.offline import codes


def plans(name):
    return recorded.plans(recorded.load(f"kueue-{name}"))


def test_a_refusal_for_topology_is_told_from_one_for_quota():
    found = plans("topology")

    assert [each["node"] for each in found["train"]["placements"]] == ["n1", "n2"]
    assert (found["train"]["evictions"], codes(found["huge"])) == (2, ["Quota"])


def test_a_pod_with_a_workload_of_its_own_is_evicted_before_it_is_replaced():
    plan = plans("managed-pod")["train"]

    assert [(move["method"], move["from"], move["to"]) for move in plan["moves"]] == [("evict", "n1", "n2")]
    assert plan["reasons"][-1]["message"].endswith("as its queue would have to admit a second copy")


def test_the_room_of_a_finished_pod_is_still_booked():
    [move] = plans("finished-pod")["train"]["moves"]

    assert (move["pod"].startswith("ml/web-"), move["to"]) == (True, "n3")


def test_an_elastic_job_gives_up_the_pods_that_were_ready_last():
    items = recorded.load("kueue-elastic")
    pods = sorted(each["metadata"]["name"] for each in items if each["kind"] == "Pod")

    shrinks = recorded.plans(items)["train"]["shrinks"]

    assert sorted(each["pod"] for each in shrinks) == [f"ml/{name}" for name in pods[2:4]]
