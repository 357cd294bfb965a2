"""Small clusters in which one rule decides the plan."""

from tests.objects import node, running
from tests.offline import waiting_job
from tests.scheduling.generator import HOST, REQUIRED, ZONE


def pinned(name, home, gpus=0, **options):
    return running(name, home, gpus, annotations={"gpu-defrag.dev/move": "never"}, **options)


def two_homes(n2=None, n3=None):
    """An 8-GPU job needs all of n1. n2 has four GPUs free, and n3 has two."""
    return [
        node("n1", labels={ZONE: "a"}),
        node("n2", **{"labels": {ZONE: "b"}} | (n2 or {})),
        node("n3", **{"labels": {ZONE: "c"}} | (n3 or {})),
        *pinned("on-n2", "n2", 4),
        *pinned("on-n3", "n3", 6),
        *waiting_job(8),
    ]


def homes(entry):
    return {move["pod"].removeprefix("ml/"): move["to"] for move in entry["moves"]}


def placed(entry):
    return sorted(each["node"] for each in entry["placements"])


def in_zones(*zones):
    term = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": zones}]}
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}}


def near(labels, key=HOST, **term):
    return {
        "podAffinity": {REQUIRED: [{"topologyKey": key, "labelSelector": {"matchLabels": labels}, **term}]}
    }


def apart(labels, key=HOST, **term):
    return {"podAntiAffinity": near(labels, key, **term)["podAffinity"]}


def spread(labels, key=HOST):
    return [{"topologyKey": key, "maxSkew": 1, "labelSelector": {"matchLabels": labels}}]


def container(resources=None, **fields):
    limits = {"nvidia.com/gpu": "2"} if resources is None else resources
    return [{"name": "main", "resources": {"limits": limits}, **fields}]
