"""The clusters that other tests plan for, exported and anonymized."""

import inspect

import pytest

from defrag.cluster.nodes import Node
from tests import offline
from tests.export.checks import check_export
from tests.scheduling.test_plans_replay import random_cluster
from tests.workloads import (
    test_jobset,
    test_kai,
    test_koordinator,
    test_kubeflow,
    test_kueue,
    test_leaderworkerset,
    test_native,
    test_ray,
    test_reservations,
    test_volcano,
    test_yunikorn,
)

MODULES = (
    *(test_jobset, test_kai, test_koordinator, test_kubeflow, test_kueue),
    *(test_leaderworkerset, test_native, test_ray, test_reservations, test_volcano, test_yunikorn),
)


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__.rpartition("_")[2])
def test_each_frameworks_clusters_plan_the_same(module, monkeypatch, tmp_path):
    seen, build = [], offline.snapshot
    monkeypatch.setattr(offline, "snapshot", lambda *given: seen.append(build(*given)) or seen[-1])
    for name, scenario in inspect.getmembers(module, inspect.isfunction):
        if name.startswith("test_") and not inspect.signature(scenario).parameters:
            scenario()

    clusters = [snapshot for snapshot in seen if snapshot.all(Node)]
    assert clusters
    for snapshot in clusters:
        check_export(snapshot, tmp_path)


@pytest.mark.parametrize("seed", range(15))
def test_random_scheduling_rules_plan_the_same(seed, tmp_path):
    check_export(offline.snapshot(random_cluster(seed)), tmp_path)
