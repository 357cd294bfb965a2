"""Times reservations among 1,000 nodes and 10,000 pods, and counts what a plan of two waves reads there."""

import time
from collections import Counter
from urllib.parse import parse_qs, urlsplit

from benchmarks.daemon import reaction
from benchmarks.daemon.running import Daemon
from benchmarks.daemon.stage import fresh_cluster
from tests import objects
from tests.e2e import scenarios
from tests.plane.cluster import NO_WAITING
from tests.plane.proxy import proxied
from tests.plane.waiting import wait_for

_STOP_SECONDS = 30
"""Two waves of this length outlast an `interval`, so the count includes a cycle."""


def run(folder, options):
    with fresh_cluster(folder) as cluster:
        _fill(cluster, options.nodes or 1000)
        reaction.lay_out_chain(cluster)
        yield "nodes and pods", f"{len(cluster.api.list('Node'))}, {len(cluster.pods())}"
        yield from reaction.time_reservations(cluster, folder)
        yield from _count_traffic(cluster, folder)


def _fill(cluster, nodes):
    """Every GPU is taken by a pod that may be moved, and a fifth of the pods need none."""
    for index in range(nodes):
        cluster.api.create(objects.node(f"node-{index:04}"))
    for start in range(0, nodes, 10):
        share = min(10, nodes - start)
        cluster.api.create(objects.replica_set(f"gpu-{start}", 1, 8 * share))
        cluster.api.create(objects.replica_set(f"cpu-{start}", 0, 2 * share))

    def all_run():
        time.sleep(2)
        return (
            sum(each["status"].get("readyReplicas", 0) for each in cluster.api.list("ReplicaSet"))
            == 10 * nodes
        )

    wait_for(all_run, "every pod to run", timeout=1800)


def _count_traffic(cluster, folder):
    cluster.kubelet.behave(stop_delay=_STOP_SECONDS)
    with proxied(cluster) as proxy, Daemon(proxy.kubeconfig, folder / "traffic", *NO_WAITING) as daemon:
        daemon.wait_until_synced()
        early, early_bytes, began = len(proxy.requests), sum(proxy.relayed), time.monotonic()
        scenarios.submit(cluster, gpus=8)
        [ended] = daemon.wait_for_event("plan_ended", timeout=600)
        cluster.wait_until_running(scenarios.GANG)
        lines, seconds = [line for _, line in proxy.requests], time.monotonic() - began
        (folder / "requests.txt").write_text("\n".join(lines))
        plan = cluster.api.get("MigrationPlan", ended["plan"])
        yield "plan", f"{ended['phase']} in {plan['status']['wave']} waves and {seconds:.0f} s"
        yield "at start-up", _summary(lines[:early], early_bytes)
        yield "after start-up", _summary(lines[early:], sum(proxy.relayed) - early_bytes)
        yield "requests after start-up", dict(Counter(map(_verb, lines[early:])))
        yield "warnings and errors", dict(daemon.complaints())
        yield "peak RSS in MiB", daemon.memory_mib("VmHWM")


def _summary(lines, size):
    return f"{sum(map(lists_all_pods, lines))} lists of all pods, {size / 1e6:.2f} MB uncompressed"


def _verb(line):
    return "WATCH" if "watch=true" in line else line.split()[0]


def lists_all_pods(line):
    """True for the first page of a list of pods that no label, name or node narrows."""
    url = urlsplit(line.split()[1])
    query = parse_qs(url.query)
    fields = "".join(query.get("fieldSelector", ()))
    is_narrow = "labelSelector" in query or "metadata.name=" in fields or "spec.nodeName=" in fields
    return _verb(line) == "GET" and url.path.endswith("/pods") and not (is_narrow or "continue" in query)
