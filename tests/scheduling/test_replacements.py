import pytest

from tests import objects
from tests.objects import GPU, budget, pod_of, replica_set, resource, running
from tests.offline import changed, plan, why_it_stays
from tests.scheduling.generator import ZONE
from tests.scheduling.layouts import apart, container, homes, in_zones, near, two_homes

TAINTED = {"taints": [{"key": "team", "effect": "NoSchedule"}]}
TOLERANT = {"tolerations": [{"key": "team", "operator": "Exists"}]}


def outdated(was, now, name="v"):
    """A pod on n1 from before its owner's template changed."""
    return [replica_set(name, **now), pod_of(replica_set(name, **was), name, "n1")]


def quota(hard, used, **spec):
    body = {"spec": {"hard": hard, **spec}, "status": {"hard": hard, "used": used}}
    return resource("v1", "ResourceQuota", "team", namespace=objects.NAMESPACE, **body)


TEMPLATES = {
    "grew": ({"gpus": 2}, {"gpus": 4}, {"v": "n2"}),
    "outgrew every home": ({"gpus": 2}, {"gpus": 5}, {}),
    "has a new selector": ({}, {"nodeSelector": {ZONE: "c"}}, {"v": "n3"}),
    "has a new anti-affinity": ({}, {"affinity": apart({"app": "on-n3"})}, {"v": "n2"}),
    "narrows a node affinity": (
        {"affinity": in_zones("a", "c")},
        {"affinity": in_zones("b", "c")},
        {"v": "n3"},
    ),
    "lacks an affinity that admission may have added": (
        {"gpus": 3, "affinity": near({"app": "on-n3"})},
        {"gpus": 3, "affinity": apart({"app": "other"})},
        {},
    ),
}


@pytest.mark.parametrize(("was", "now", "expected"), TEMPLATES.values(), ids=TEMPLATES)
def test_the_replacement_comes_from_a_template_that(was, now, expected):
    assert homes(plan([*two_homes(), *outdated(was, now)])) == expected


@pytest.mark.parametrize(("now", "expected"), [(TOLERANT, {"v": "n2"}), ({}, {})])
def test_only_the_templates_tolerations_open_a_home(now, expected):
    items = outdated({"gpus": 3} | TOLERANT, {"gpus": 3} | now)

    assert homes(plan([*two_homes(TAINTED), *items])) == expected


GPUS = f"requests.{GPU}"
BIG_INIT = {"initContainers": container({"cpu": "8"}, name="fetch")}
QUOTAS = {
    "full, and no growth": (quota({GPUS: "2"}, {GPUS: "2"}), {"gpus": 2}, None),
    "room to grow": (quota({GPUS: "3"}, {GPUS: "2"}), {"gpus": 3}, None),
    "no room to grow": (quota({GPUS: "2"}, {GPUS: "2"}), {"gpus": 3}, "ResourceQuota"),
    "since lowered": (quota({"pods": "1"}, {"pods": "2"}), {"gpus": 2}, "ResourceQuota"),
    "another scope": (quota({"pods": "1"}, {"pods": "2"}, scopes=["BestEffort"]), {"gpus": 2}, None),
    "wants a limit that it lacks": (quota({"limits.cpu": "9"}, {}), {"gpus": 2}, "ResourceQuota"),
    "an init container's limit": (
        quota({"limits.cpu": "4"}, {}),
        {"containers": container({GPU: "2", "cpu": "1"})} | BIG_INIT,
        "ResourceQuota",
    ),
    "limits within it": (
        quota({"limits.cpu": "4"}, {}),
        {"containers": container({GPU: "2", "cpu": "4"})},
        None,
    ),
}


@pytest.mark.parametrize(("limit", "now", "reason"), QUOTAS.values(), ids=QUOTAS)
def test_the_replacement_must_pass_the_quota(limit, now, reason):
    assert why_it_stays([*two_homes(), *outdated({"gpus": 2}, now), limit], "v") == reason


@pytest.mark.parametrize(("hard", "evictions"), [("4", 2), ("3", 0)])
def test_replacements_share_a_quotas_headroom(hard, evictions):
    victims = [each for name in "ab" for each in outdated({"gpus": 1}, {"gpus": 2}, name)]

    assert plan([*two_homes(), *victims, quota({GPUS: hard}, {GPUS: "2"})])["evictions"] == evictions


def test_two_growing_replacements_do_not_overrun_a_quota_together():
    victims = [*outdated({"gpus": 1}, {"gpus": 4}, "a"), *outdated({"gpus": 1}, {"gpus": 2}, "b")]

    assert plan([*two_homes(), *victims, quota({GPUS: "5"}, {GPUS: "2"})])["evictions"] == 0


CLOSED = budget("closed", {}, 0)
BUDGETS = {
    "an empty selector covers every pod": ([changed(CLOSED, spec={"selector": {}})], "BudgetExhausted"),
    "a missing selector covers none": ([changed(CLOSED, spec={"selector": None})], None),
    "stale": ([changed(budget("b", {"app": "v"}), metadata={"generation": 2})], "BudgetStale"),
    "two on one pod": ([budget("b", {"app": "v"}), budget("c", {"app": "v"})], "OverlappingBudgets"),
}


@pytest.mark.parametrize(("budgets", "reason"), BUDGETS.values(), ids=BUDGETS)
def test_budgets(budgets, reason):
    items = [*two_homes(), *running("v", "n1", 2), *budgets]

    assert why_it_stays(items, "v") == reason
    assert plan(items)["evictions"] == (0 if reason else 1)
