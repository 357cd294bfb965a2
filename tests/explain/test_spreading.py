"""Packing hints are suggested where the scheduler evidently spreads, and nowhere else."""

import random

import pytest

from defrag import keys
from defrag.explain.spreading import find_spreading
from tests import dra_objects, objects, offline

SPREAD = {f"n{index}": [1, 1] for index in range(4)}


def after_churn(choose, seed):
    """Pods come and go on twelve nodes, and `choose` picks among those with room by their free GPUs."""
    chance, free, pods = random.Random(seed), {f"n{index}": 8 for index in range(12)}, []
    for minute in range(300):
        while sum(free.values()) < 40:
            _, gpus, node = pods.pop(chance.randrange(len(pods)))
            free[node] += gpus
        gpus = chance.choice((1, 1, 1, 2, 4))
        if roomy := [node for node in free if free[node] >= gpus]:
            free[node := choose(roomy, key=free.get)] -= gpus
            pods.append((minute, gpus, node))
    return [
        *map(objects.node, free),
        *(
            offline.changed(
                objects.pod(f"p{minute}", gpus, node),
                metadata={"creationTimestamp": offline.ago(minutes=300 - minute)},
            )
            for minute, gpus, node in pods
        ),
    ]


@pytest.mark.parametrize(("choose", "least", "most"), [(max, 18, 20), (min, 0, 0)], ids=["spreads", "packs"])
def test_a_scheduler_is_known_by_its_pods_although_many_have_gone(choose, least, most):
    found = [find_spreading(offline.context(after_churn(choose, seed))) for seed in range(20)]

    assert least <= sum(map(bool, found)) <= most


@pytest.mark.parametrize("build", [objects.fragmented, dra_objects.fragmented], ids=["plugin", "dra"])
def test_pods_of_one_moment_on_every_node_were_spread(build):
    found = find_spreading(offline.context(build(SPREAD)))

    assert (found.spread, found.pods) == (6, 8)


@pytest.mark.parametrize(
    ("items", "flags"),
    [
        pytest.param(objects.fragmented({"a": [1] * 8, "b": [1] * 5, "c": []}), {}, id="packed"),
        pytest.param(objects.fragmented(SPREAD), {"packing_hints": "true"}, id="set"),
        pytest.param(objects.fragmented(SPREAD, schedulerName="volcano"), {}, id="another scheduler"),
        pytest.param(objects.fragmented(SPREAD, tolerations=objects.TOLERATE_ALL), {}, id="tolerant"),
        *(
            pytest.param([*objects.fragmented(SPREAD), objects.node("x", **options)], {}, id=name)
            for name, options in {
                "hinted": {"taints": [{"key": keys.HINTS[0], "effect": "PreferNoSchedule"}]},
                "karpenter": {"labels": {"karpenter.sh/nodepool": "pool"}},
            }.items()
        ),
    ],
)
def test_hints_are_not_suggested_where_they_would_not_help(items, flags):
    assert find_spreading(offline.context(items, **flags)) is None


@pytest.mark.parametrize(("workload", "is_suggested"), [(objects.replica_set, False), (objects.job, True)])
def test_replicas_that_keep_apart_are_no_evidence(workload, is_suggested):
    owner, homes = workload("web", 1, 4), [f"n{index}" for index in range(4)]
    items = [*map(objects.node, homes), owner, *(objects.pod_of(owner, f"web-{n}", n) for n in homes)]

    assert bool(find_spreading(offline.context(items))) == is_suggested
