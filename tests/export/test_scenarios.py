"""The clusters that other tests plan for, exported and anonymized."""

import inspect

import pytest

from defrag import keys
from defrag.kube.nodes import Node
from tests import objects, offline
from tests.export.checks import check_export
from tests.planning import test_availability, test_homes, test_loss
from tests.scheduling.test_plans_replay import random_cluster
from tests.workloads import (
    test_elastic_quotas,
    test_jobset,
    test_kai,
    test_koordinator,
    test_kubeflow,
    test_kueue,
    test_leaderworkerset,
    test_native,
    test_node_load,
    test_ray,
    test_reservations,
    test_volcano,
    test_yunikorn,
)

MODULES = (
    *(test_jobset, test_kai, test_koordinator, test_kubeflow, test_kueue),
    *(test_leaderworkerset, test_native, test_ray, test_reservations, test_volcano, test_yunikorn),
    *(test_elastic_quotas, test_node_load, test_availability, test_homes, test_loss),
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


def test_services_concessions_and_mig_slices_survive(tmp_path):
    accepting = {"annotations": {keys.ACCEPTS: "downtime, other-hardware"}}
    for items in (
        [*test_homes.from_to({}, {}), objects.service("serve")],
        [*test_homes.from_to(test_homes.H100, test_homes.T4, **accepting), objects.service("serve")],
        test_homes.from_to(test_homes.H100, test_homes.MIG, **accepting),
    ):
        check_export(offline.snapshot(items), tmp_path)
