"""A plan that version 0.1.0 left half done is finished by this version.

Each file in `records/` was captured after killing 0.1.0 in the scenario of the same name, and must not be
edited. It holds the objects that bore our marks, and an inventory from before the run and after the kill.
"""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from defrag import keys
from defrag.kube.codec import convert, to_plain
from defrag.migration.record import MigrationPlan
from tests import objects
from tests.e2e import outcomes, scenarios, test_restarts, test_shrinks
from tests.e2e.scenarios import GANG
from tests.plane import operators
from tests.plane.waiting import wait_for

RECORDS = Path(__file__).with_name("records")
TIME = re.compile(r"20\d\d-\d\d-\d\dT[\d:.]+Z")
OUR_MARKS = (keys.EVICT_AFTER, keys.NOTICE_FROM, keys.SUSPENDED_BY, keys.UNTRACKED_BY, keys.SHRUNK)


def notice(cluster):
    scenarios.chain(cluster, annotations={keys.NOTICE: "2s"})


def shrink(cluster):
    test_shrinks.fill(cluster, test_shrinks.ray(minimum=2, enableInTreeAutoscaling=True), pods=5)
    scenarios.submit(cluster, gpus=4)


def suspension(cluster):
    placed = [(test_restarts.gang("a", 8), ["n1"]), (test_restarts.gang("b", 8), ["n2"])]
    cluster.lay_out([objects.node("n1"), objects.node("n2")], placed)
    for name in ("a", "b"):
        cluster.wait_until_refused(name)


def headroom(cluster):
    scenarios.fragment(cluster, {"n1": [2, 1], "n2": [2, 2, 1], "n3": []})


SCENARIOS = {
    "eviction": scenarios.simple,  # One of the wave's two victims is gone, and its replacement waits.
    "second-wave": scenarios.chain,  # The first wave is done, and the second has just been evicted.
    "notice": notice,  # The first wave is done, and the victim of the second has notice.
    "restart": test_restarts.straddling,
    "shrink": shrink,
    "suspension": suspension,
    "headroom": headroom,
}


def inventory(cluster):
    """Lists [role, name, UID] for each workload and pod. A role is the same in every run of a scenario."""
    kinds = ["Deployment", "ReplicaSet", "batch/v1/Job", "Pod"]
    if cluster.api.exists("CustomResourceDefinition", "rayclusters.ray.io"):
        kinds.append(operators.RAY)
    found = []
    for kind in kinds:
        for each in cluster.api.list(kind):
            metadata, labels = each["metadata"], each["metadata"].get("labels", {})
            part = labels.get("batch.kubernetes.io/job-completion-index") or labels.get("ray.io/node-type")
            role = [kind, labels.get("app", metadata["name"]), part or "", each["spec"].get("nodeName", "")]
            found.append([role, metadata["name"], metadata["uid"]])
    return sorted(found)


def beyond(entries, others):
    return [entry for entry in entries if entry[2] not in {uid for _, _, uid in others}]


class Replay:
    """Brings a cluster to the state that a record shows, with the new objects' names, UIDs and times."""

    def __init__(self, cluster, name):
        self.cluster, self.record = cluster, json.loads((RECORDS / f"{name}.json").read_text())
        SCENARIOS[name](cluster)
        self.apps = outcomes.running_apps(cluster)
        self.shift = datetime.now(UTC) - datetime.fromisoformat(self.record["capturedAt"])
        self.renamed = {}
        before, after, start = self.record["before"], self.record["after"], inventory(cluster)
        self._pair(before, start)
        self._mark(lambda kind: kind not in ("Pod", "MigrationPlan"))
        [plan] = (each for each in self.record["objects"] if each["kind"] == "MigrationPlan")
        gone = {name for _, name, _ in beyond(before, after)}
        for move in plan["spec"]["moves"]:
            if move["pod"]["name"] in gone and not move.get("through"):
                cluster.evict(self.renamed[move["pod"]["name"]])
        for (_, app, _, node), _, _ in beyond(after, before):
            if node:
                cluster.bind(cluster.wait_until_refused(app)[0]["metadata"]["name"], node)
        wait_for(lambda: [role for role, *_ in inventory(cluster)] == [role for role, *_ in after])
        self._pair(beyond(after, before), beyond(inventory(cluster), start))
        self._mark(lambda kind: kind == "Pod")
        plan = self._translated(plan)
        del plan["metadata"]["resourceVersion"]
        cluster.api.create(plan)

    def _pair(self, old, new):
        for (old_role, *was), (new_role, *now) in zip(old, new, strict=True):
            assert old_role == new_role
            self.renamed |= {key: value for key, value in zip(was, now, strict=True) if key != value}

    def _translated(self, stored):
        text = re.sub(r"[\w-]+", lambda word: self.renamed.get(word[0], word[0]), json.dumps(stored))
        return json.loads(TIME.sub(lambda t: (datetime.fromisoformat(t[0]) + self.shift).isoformat(), text))

    def _mark(self, wanted):
        for each in self.record["objects"]:
            if wanted(kind := each["kind"]):
                metadata, spec = (self._translated(each[part]) for part in ("metadata", "spec"))
                marks = {part: metadata.get(part, {}) for part in ("labels", "annotations")}
                change = {"tolerations": spec["tolerations"]} if kind == "Pod" else spec
                address = f"{each['apiVersion']}/{kind}", metadata["name"]
                self.cluster.api.patch(*address, {"metadata": marks, "spec": change})


def finish(cluster, *flags):
    cluster.defrag("run", "--once", *flags)
    assert outcomes.phases(cluster) == ["Succeeded"]
    outcomes.assert_nothing_reserved(cluster)
    for each in (*cluster.pods(), *cluster.api.list("batch/v1/Job")):
        marks = each["metadata"].get("labels", {}) | each["metadata"].get("annotations", {})
        assert marks.keys().isdisjoint(OUR_MARKS)


@pytest.mark.parametrize(("name", "evictions_left"), [("eviction", 1), ("second-wave", 0), ("notice", 1)])
def test_evictions_are_finished(cluster, name, evictions_left):
    apps = Replay(cluster, name).apps

    finish(cluster)

    outcomes.assert_all_run(cluster, {GANG: 1, **apps})
    assert len(outcomes.evicted(cluster)) == evictions_left


def test_a_restart_is_finished(cluster):
    Replay(cluster, "restart")

    finish(cluster)

    outcomes.assert_all_run(cluster, {GANG: 1, "old": 2})
    test_restarts.assert_resumed_unharmed(cluster, "old")


def test_a_shrink_is_finished_and_its_workers_are_restored(cluster):
    with operators.kuberay(cluster, demand=4):
        Replay(cluster, "shrink")

        finish(cluster)

        cluster.wait_until_running(GANG)
        assert (test_shrinks.ray_sizes(cluster), outcomes.evicted(cluster)) == ((2, 2), [])
        test_shrinks.finish(cluster, GANG)
        cluster.defrag("run", "--once")
        cluster.wait_until_running("ray", 5)
        assert test_shrinks.ray_sizes(cluster) == (4, 10)
        test_shrinks.assert_owed_nothing(cluster, operators.RAY, "ray")


def test_a_suspension_is_finished(cluster):
    Replay(cluster, "suspension")

    finish(cluster, "--break-deadlocks")

    [plan] = cluster.api.list("MigrationPlan")
    [loser] = {"a", "b"} - {winner := plan["spec"]["gang"]["name"]}
    cluster.wait_until_running(winner, 2)
    cluster.wait_until_refused(loser, 2)
    test_restarts.assert_resumed_unharmed(cluster, loser)


def test_a_headroom_plan_is_finished(cluster):
    apps = Replay(cluster, "headroom").apps

    finish(cluster, "--headroom", "2x8")

    outcomes.assert_all_run(cluster, apps)
    assert outcomes.free_gpus(cluster) == {"n1": 8, "n2": 0, "n3": 8}


def leaves(value, path=()):
    if value and isinstance(value, dict | list):
        children = value.items() if isinstance(value, dict) else enumerate(value)
        return {at: leaf for key, child in children for at, leaf in leaves(child, (*path, key)).items()}
    return {path: value}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_record_is_written_back_with_every_field_that_it_had(name):
    stored = json.loads((RECORDS / f"{name}.json").read_text())["objects"]
    [plan] = (each for each in stored if each["kind"] == "MigrationPlan")

    written = to_plain(convert(plan, MigrationPlan))

    for part in ("spec", "status"):
        kept = leaves(written[part])
        assert {at: leaf for at, leaf in leaves(plan[part]).items() if kept.get(at) != leaf} == {}
