import json

from tests.objects import node, running
from tests.offline import codes, plan, waiting_job
from tests.plane.koordinator import SCHEDULER, node_metric

PINNED = {"annotations": {"gpu-defrag.dev/move": "never"}}
KOORD = {"schedulerName": SCHEDULER}


def home(name, **options):
    """It has 64 cores, and four free GPUs."""
    return [node(name, **options), *running(f"pinned-{name}", name, 4, **PINNED)]


def slot(*victims, **options):
    pods = (each for name in victims for each in running(name, "n1", 2, **KOORD | options))
    return [node("n1"), *pods, *waiting_job(8, **KOORD)]


def outcome(*items):
    entry = plan(items)
    return [move["to"] for move in entry["moves"]] or ("NodeLoad" in codes(entry) and "NodeLoad")


def test_a_busy_node_is_no_home_and_no_trap():
    items = [*slot("web"), *home("n2")]

    assert outcome(*items, node_metric("n2", 41)) == ["n2"]
    assert outcome(*items, node_metric("n2", 42)) == "NodeLoad"
    assert outcome(*items, node_metric("n2", 42), *home("n3")) == ["n3"]
    assert outcome(*items, node_metric("n2", 42) | {"status": {}}) == ["n2"]


def test_other_schedulers_see_no_load():
    assert outcome(*slot("web", schedulerName="default-scheduler"), *home("n2"), node_metric("n2", 60)) == [
        "n2"
    ]


def test_a_node_may_have_thresholds_of_its_own():
    def allowing(percent):
        thresholds = json.dumps({"usageThresholds": {"cpu": percent}})
        busy = home("n2", annotations={"scheduling.koordinator.sh/usage-thresholds": thresholds})
        return outcome(*slot("web"), *busy, node_metric("n2", 48))

    assert [allowing(each) for each in (70, 80, 0, "high")] == ["NodeLoad", ["n2"], ["n2"], "NodeLoad"]


def test_the_load_of_replacements_adds_up():
    items = [*slot("a", "b", cpu="10"), *home("n2")]

    assert outcome(*items, node_metric("n2", 24)) == ["n2", "n2"]
    assert outcome(*items, node_metric("n2", 30)) == "NodeLoad"


def test_a_slot_must_not_be_busy_once_its_victims_have_gone():
    items = [*slot("web"), *home("n2")]

    assert outcome(*items, node_metric("n1", 50, {"web": 20})) == ["n2"]
    assert outcome(*items, node_metric("n1", 50, {"web": 1})) == "NodeLoad"


def test_a_plan_that_would_overload_a_node_gives_way_to_one_that_does_not():
    crowded = [*slot("a", "b", cpu="10"), *home("n2"), node_metric("n2", 30)]
    roomy = [node("n3"), *running("pinned-n3", "n3", 2, **PINNED)]
    dearer = [node("n4"), *running("c", "n4", 1, **KOORD), *running("d", "n4", 1, **KOORD)]

    assert outcome(*crowded, *roomy) == ["n3", "n3"]
    entry = plan([*slot("web"), node_metric("n1", 50), *home("n2"), *dearer])
    assert (entry["evictions"], entry["optimal"], entry["placements"][0]["node"]) == (2, False, "n4")


def test_an_unreadable_metric_rules_out_its_own_node_and_no_other():
    odd = node_metric("n2", 1)
    odd["status"]["nodeMetric"]["nodeUsage"]["resources"]["cpu"] = "much"

    assert plan([*slot("web"), *home("n2"), odd])["moves"] == []
    assert outcome(*slot("web"), *home("n2"), odd, *home("n3")) == ["n3"]
