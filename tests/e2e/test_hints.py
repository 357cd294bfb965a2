"""Packing hints on the real API server and scheduler. `test_uninstall` removes them in mid-migration."""

import json

import pytest

from defrag import keys, settings
from defrag.controllers.hints import regrade
from defrag.daemon.engine import Engine
from defrag.daemon.hinting import WRITES_PER_SECOND, Hinting
from defrag.errors import Interrupted
from defrag.kube.api import Api
from defrag.kube.cache import Cache
from defrag.kube.nodes import Node
from defrag.scheduling.hints import grade
from defrag.scheduling.node_rules import DELETION_CANDIDATE
from tests import objects
from tests.e2e import outcomes, scenarios
from tests.plane import dra
from tests.plane.cluster import DEFRAG
from tests.plane.proxy import proxied
from tests.plane.waiting import wait_for

THEIRS = {"key": "theirs", "effect": "PreferNoSchedule"}


def taints(cluster):
    return {node["metadata"]["name"]: node["spec"].get("taints", []) for node in cluster.api.list("Node")}


def grades(cluster):
    return {name: sum(each["key"] in keys.HINTS for each in own) for name, own in taints(cluster).items()}


def node_writes(cluster):
    return [each.name for each in cluster.writes() if each.resource == "nodes" and each.applied]


def command(cluster, *arguments):
    process = cluster.start(DEFRAG, *arguments, "--kubeconfig", cluster.kubeconfig, "-o", "json")
    assert process.wait() == 0, process.stderr
    return json.loads(process.stdout)


def stop_watching(cache):
    """Its threads would otherwise reconnect, and log, throughout the later tests."""
    cache._informers.clear()


def apart(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
    terms = [{"weight": 1, "podAffinityTerm": term}]
    return {"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": terms}}}


def test_the_daemon_makes_the_scheduler_pack_all_but_the_pods_that_ask_to_be_apart(cluster):
    cluster.create(objects.node("a"), objects.node("b"), objects.node("cpu", 0, taints=[THEIRS]))
    cluster.create(objects.pod("first", 4, "a"))
    cluster.start_defrag("run", "--packing-hints")
    wait_for(lambda: grades(cluster) == {"a": 10, "b": 12, "cpu": 0})

    def place(name, **options):
        cluster.create(objects.pod(name, labels={"app": name, "all": "x"}, **options))
        return cluster.wait_until_running(name)[0]["spec"]["nodeName"]

    assert [place("second"), place("third"), place("web")] == ["a", "a", "a"]
    wait_for(lambda: grades(cluster)["a"] == 8)
    assert place("other", **apart("web")) == "b"
    wait_for(lambda: grades(cluster)["b"] == 11)
    # Each write is a change of grade: two at first, then one for each step of two GPUs at most.
    assert node_writes(cluster).count("b") == 2
    assert node_writes(cluster).count("a") <= 3
    assert taints(cluster)["cpu"] == [THEIRS]

    command(cluster, "pause")
    cluster.api.delete("Pod", "first")  # With a write due, it notices the pause at once.
    wait_for(lambda: not any(grades(cluster).values()))


def test_one_cycle_migrates_among_hints_and_they_go_with_release_and_the_setting(cluster):
    scenarios.simple(cluster)
    stale = [THEIRS, {"key": keys.HINTS[6], "effect": "PreferNoSchedule"}]
    cluster.api.patch("Node", "n1", {"spec": {"taints": stale}})
    cluster.defrag("run", "--once", "--packing-hints", "--dry-run")
    assert cluster.writes() == []

    cluster.defrag("run", "--once", "--packing-hints")

    assert outcomes.phases(cluster) == ["Succeeded"]
    assert grades(cluster) == dict.fromkeys(("n1", "n2", "n3"), grade(0, 8))

    api = Api(cluster.kubeconfig)
    cache = Cache(api, [Node])
    cache.sync()
    version = cache.version
    regrade(api, api.get(Node, "n1"), 9)
    wait_for(lambda: len(cache.snapshot().get(Node, "n1").hints) == 9)
    assert cache.version == version  # Hints alone start no pass of planning.

    # A taint that comes between our read and our write is kept.
    seen, late = api.get(Node, "n2"), THEIRS | {"key": "late"}
    cluster.api.patch("Node", seen.name, {"spec": {"taints": [*taints(cluster)[seen.name], late]}})
    regrade(api, seen, 5)
    assert grades(cluster)[seen.name] == 5
    wait_for(lambda: cache.version > version)
    stop_watching(cache)
    others = {"n1": [THEIRS], "n2": [late], "n3": []}

    assert command(cluster, "release")["unhinted"] == ["n1", "n2", "n3"]
    assert taints(cluster) == others

    cluster.api.patch("Node", "n1", {"spec": {"taints": stale}})
    cluster.defrag("run", "--once")
    assert taints(cluster) == others


@dra.needs_dra
def test_only_the_leader_writes_in_shares_past_a_refusal_and_not_beside_karpenter(cluster):
    dra.fragment(cluster, {"dra": [4]})
    plain = [f"n{index:02}" for index in range(WRITES_PER_SECOND + 2)]
    cluster.create(*map(objects.node, plain))
    with proxied(cluster) as proxy:
        refusal = proxy.refuse("PATCH /api/v1/nodes/n00", 422, times=9)
        engine = Engine(Api(proxy.kubeconfig), settings.load({"packing_hints": "true"}, {}, None))
        hinting = Hinting(engine, engine.leadership)
        engine.cache.sync()
        with pytest.raises(Interrupted):
            hinting.step()
        assert node_writes(cluster) == []
        engine.leadership.wait_out_the_dead()

        hinting.step()
        assert node_writes(cluster) == plain[1:WRITES_PER_SECOND]
        for _ in range(2):
            hinting.step()
        assert grades(cluster) == dict.fromkeys(plain, 12) | {"n00": 0, "dra": 10}
        assert (len(node_writes(cluster)), len(refusal.hits)) == (len(plain), 1)

        cluster.create(objects.node("k", labels={"karpenter.sh/nodepool": "gpus"}))
        wait_for(lambda: engine.cache.snapshot().get(Node, "k"))
        for _ in range(2):
            hinting.step()
        stop_watching(engine.cache)
        assert not any(grades(cluster).values())


def test_the_autoscalers_candidates_for_deletion_stay_last_in_line(cluster):
    unneeded = {"taints": [{"key": DELETION_CANDIDATE, "effect": "PreferNoSchedule"}]}
    cluster.create(objects.node("busy"), objects.node("cpu", 0, **unneeded), objects.node("gpu", **unneeded))
    cluster.create(objects.pod("load", 1, "busy", cpu="40", memory="320Gi"))

    cluster.defrag("run", "--once", "--packing-hints")

    assert grades(cluster) == {"busy": 11, "cpu": 24, "gpu": 24}
    for gpus in (0, 1):
        cluster.create(objects.pod(app := f"wants-{gpus}", gpus, labels={"app": app}))
        assert cluster.wait_until_running(app)[0]["spec"]["nodeName"] == "busy"
