"""Which pods are replaced before they are evicted, and what that lets move."""

import pytest

from defrag import keys
from tests import objects, offline
from tests.deployments import RECREATE, closed_budget, deployed, rolling
from tests.offline import changed, codes, waiting_job
from tests.scheduling.layouts import apart, spread
from tests.scheduling.test_replacements import quota

ZONE = "topology.kubernetes.io/zone"
WEB = {"app": "web"}
GPUS = f"requests.{objects.GPU}"
DISK = {"volumes": [{"name": "models", "persistentVolumeClaim": {"claimName": "models"}}]}


def cluster(*extra, nodes=("n1",), **options):
    """The gang needs all of n1."""
    sizes = {"n1": 8, "n2": 6, "n3": 6}
    machines = [objects.node(name, gpus, labels={ZONE: "a"}) for name, gpus in sizes.items()]
    return [*machines, *deployed("web", nodes, 2, **options), objects.service("web"), *extra, *waiting_job(8)]


def moves(entry):
    return [(move["method"], move["wave"]) for move in entry["moves"]]


def claim(mode):
    modes, bound = {"accessModes": [mode]}, {"phase": "Bound"}
    spec = modes | {"volumeName": "models"}
    return [
        objects.resource("v1", "PersistentVolumeClaim", "models", namespace="ml", spec=spec, status=bound),
        objects.resource("v1", "PersistentVolume", "models", spec=modes),
    ]


SURGES = {
    "only replica": cluster(),
    "minAvailable of all": cluster(closed_budget("web", 1)),
    "minAvailable that rounds up to all": cluster(closed_budget("web", 1, minAvailable="90%")),
    "shared volume": cluster(*claim("ReadWriteMany"), **DISK),
    "quota with room": cluster(quota({GPUS: "4"}, {GPUS: "2"})),
    "one to a node": cluster(affinity=apart(WEB)),
    "spread over zones": cluster(topologySpreadConstraints=spread(WEB, ZONE)),
    "Service on the revision": cluster(objects.service("canary", {"pod-template-hash": "x"})),
}


@pytest.mark.parametrize("items", SURGES.values(), ids=SURGES)
def test_a_deployments_pod_is_replaced_first(items):
    entry = offline.plan(items)

    assert (moves(entry), codes(entry)) == ([("surge", 1)], [])


NO_SECOND_COPY = {
    "Recreate": (cluster(strategy=RECREATE), "allows no extra pod"),
    "maxSurge 0": (cluster(strategy=rolling(0)), "allows no extra pod"),
    "maxSurge 0%": (cluster(strategy=rolling("0%")), "allows no extra pod"),
    "ReadWriteOnce": (cluster(*claim("ReadWriteOnce"), **DISK), "only one node or pod"),
    "ReadWriteOncePod": (cluster(*claim("ReadWriteOncePod"), **DISK), "only one node or pod"),
    "full quota": (cluster(quota({GPUS: "3"}, {GPUS: "2"})), "for a second copy"),
    "one to a zone": (cluster(affinity=apart(WEB, ZONE)), "anti-affinity"),
    "spread by another scheduler": (
        cluster(schedulerName="another-scheduler", topologySpreadConstraints=spread(WEB, ZONE)),
        "spread",
    ),
}


@pytest.mark.parametrize(("items", "why"), NO_SECOND_COPY.values(), ids=NO_SECOND_COPY)
def test_without_a_second_copy_the_rules_of_eviction_apply_and_the_plan_says_why(items, why):
    accepting = objects.namespace(annotations={keys.ACCEPTS: "downtime"})

    refused, accepted = offline.plan(items), offline.plan([*items, accepting])

    assert refused["verdict"] == "impossible"
    assert why in {each["code"]: each["message"] for each in refused["reasons"]}["LastReadyReplica"]
    assert moves(accepted) == [("evict", 1)]
    assert why in {each["code"]: each["message"] for each in accepted["reasons"]}["NoSurge"]


FAILED_TO_COUNT = {"conditions": [{"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed"}]}
CLOSED = {
    "maxUnavailable 0": closed_budget("web", 1, maxUnavailable=0),
    "maxUnavailable 0%": closed_budget("web", 1, maxUnavailable="0%"),
    "minAvailable 100%": closed_budget("web", 1, minAvailable="100%"),
    "not met": closed_budget("web", 1, desired=2),
    "not counted": changed(closed_budget("web", 1), status=FAILED_TO_COUNT),
}


@pytest.mark.parametrize("budget", CLOSED.values(), ids=CLOSED)
def test_a_budget_that_says_never_or_would_stay_closed_pins(budget):
    assert offline.why_it_stays(cluster(budget), "web-0") == "BudgetExhausted"


def test_the_operator_can_still_protect_only_replicas():
    assert offline.why_it_stays(cluster(), "web-0", protect_only_replicas="true") == "OnlyReplica"


@pytest.mark.parametrize(
    ("strategy", "extra", "waves"),
    [
        (rolling("25%"), [], [1, 2, 3]),
        (rolling("50%"), [], [1, 1, 2]),
        (rolling(3), [], [1, 1, 1]),
        (rolling(3), [closed_budget("web", 3)], [1, 2, 3]),
        (rolling(3), [quota({GPUS: "11"}, {GPUS: "6"})], [1, 1, 2]),
    ],
)
def test_a_wave_starts_no_more_copies_than_strategy_budget_and_quota_allow(strategy, extra, waves):
    entry = offline.plan(cluster(*extra, nodes=["n1"] * 3, strategy=strategy))

    assert sorted(moves(entry)) == [("surge", wave) for wave in waves]


def test_a_surge_is_chosen_over_an_eviction_that_would_be_felt():
    other = deployed("api", ["n0", "n3"], 2, strategy=RECREATE)

    entry = offline.plan(cluster(objects.node("n0"), *other))

    assert [move["pod"] for move in entry["moves"]] == ["ml/web-0"]


def unready(phase):
    since = [{"type": "Ready", "status": "False", "lastTransitionTime": objects.LONG_AGO}]
    items = cluster(nodes=["n1", "n3"])
    return [
        changed(each, status={"phase": phase, "conditions": since})
        if each["metadata"]["name"] == "web-0"
        else each
        for each in items
    ]


ALWAYS = {"unhealthyPodEvictionPolicy": "AlwaysAllow"}


@pytest.mark.parametrize(
    ("phase", "budget", "expected"),
    [
        ("Running", closed_budget("web", 1), [("evict", 1)]),
        ("Running", closed_budget("web", 1, desired=2), []),
        ("Running", changed(closed_budget("web", 1, desired=2), spec=ALWAYS), [("evict", 1)]),
        ("Pending", closed_budget("web", 1, desired=2), [("evict", 1)]),
    ],
    ids=["budget met", "budget not met", "AlwaysAllow", "never started"],
)
def test_an_unready_pod_is_evicted_if_the_eviction_api_would_let_it_go(phase, budget, expected):
    assert moves(offline.plan([*unready(phase), budget])) == expected
