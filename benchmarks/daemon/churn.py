"""Keeps a daemon busy on 48 nodes, and reports its throughput, what bounded it, and what it left behind."""

import json
import statistics
import time
from collections import Counter
from dataclasses import dataclass

import msgspec

from benchmarks.daemon.running import Daemon
from benchmarks.daemon.stage import app_of, fresh_cluster
from benchmarks.daemon.tenants import Tenants
from defrag import keys
from defrag.kube.codec import decode
from defrag.migration.record import MigrationPlan
from tests.e2e import outcomes
from tests.plane.cluster import is_running
from tests.plane.waiting import wait_for

_NODES = 48
_MIN_PENDING_SECONDS = 10
_FLAGS = (f"--min-pending={_MIN_PENDING_SECONDS}s", "--min-age=0s", "--max-evictions-per-hour=10000")


@dataclass(frozen=True)
class Sample:
    seconds: float
    plans: int
    spare_gpus: int
    """No small job, running gang or gang with a plan has a claim on these."""
    has_room_for_more: bool
    """The spare GPUs add up to enough for a gang that has passed `min-pending` and has no plan."""
    waits: list[str]
    """Each waiting gang is in one of these states."""
    memory_mib: int


def run(folder, options):
    with fresh_cluster(folder) as cluster:
        tenants, samples = Tenants(cluster, _NODES), []
        tenants.move_in()
        with Daemon(cluster.kubeconfig, folder / "daemon", *_FLAGS) as daemon:
            began = time.monotonic()
            while (seconds := time.monotonic() - began) < 60 * options.minutes:
                tenants.act()
                samples.append(_sample(seconds, cluster, tenants, daemon))
                if len(samples) % 15 == 0:
                    daemon.page("/metrics")
                with (folder / "samples.jsonl").open("ab") as file:
                    file.write(msgspec.json.encode(samples[-1]) + b"\n")
                time.sleep(1 - (time.monotonic() - began) % 1)
            in_time = {plan.name for plan in _plans(cluster) if plan.finished}
            busy = daemon.cpu_seconds() / seconds
            _drain(cluster)
            plans = _plans(cluster)
            (folder / "plans.json").write_text(json.dumps(cluster.api.list("MigrationPlan")))
            yield from _throughput([plan for plan in plans if plan.name in in_time], tenants, options.minutes)
            yield from _outcomes(plans, cluster)
            yield from _bounds(samples)
            yield "paused", bool(daemon.events("paused_automatically"))
            yield "warnings and errors", dict(daemon.complaints())
            yield "left behind", _leaks(cluster)
            yield "small jobs that do not run at the end", _stranded(cluster, tenants)
            yield (
                "RSS in MiB, at each tenth",
                [each.memory_mib for each in samples[:: -len(samples) // 10]][::-1],
            )
            yield "share of one core", f"{busy:.0%}"


def _plans(cluster, **query):
    stored = cluster.api.list("MigrationPlan", **query)
    return [decode(json.dumps(each).encode(), MigrationPlan) for each in stored]


def _active(cluster):
    return _plans(cluster, labelSelector=keys.ACTIVE)


def _sample(seconds, cluster, tenants, daemon):
    plans, now = _active(cluster), time.monotonic()
    served = {plan.spec.gang.name for plan in plans}
    bound = Counter(app_of(pod) for pod in cluster.pods() if is_running(pod))
    claimed = sum(8 * (gang.pods if name in served else bound[name]) for name, gang in tenants.gangs.items())
    spare = 8 * _NODES - sum(tenants.small_jobs.values()) - claimed
    needs = [
        8 * (gang.pods - bound[name])
        for name, gang in tenants.waiting.items()
        if name not in served and now - gang.submitted > _MIN_PENDING_SECONDS
    ]
    decided = {each["gang"]["name"]: each for each in json.loads(daemon.page("/plans"))["plans"]}
    waits = [
        "its plan is under way" if name in served else _wait(decided.get(name)) for name in tenants.waiting
    ]
    return Sample(seconds, len(plans), spare, any(n <= spare for n in needs), waits, daemon.memory_mib())


def _wait(decision):
    if not decision:
        return "not yet seen"
    if decision["verdict"] == "planned":
        return "planned, but not started"
    return " ".join([decision["verdict"], *(each["code"] for each in decision["reasons"][:1])])


def _drain(cluster):
    """The users stop, and the daemon works on until it has been without a plan for five seconds."""
    last_busy = time.monotonic()

    def is_quiet():
        nonlocal last_busy
        if _active(cluster):
            last_busy = time.monotonic()
        time.sleep(0.5)
        return time.monotonic() - last_busy > 5

    wait_for(is_quiet, "the last plan to end", timeout=900)


def _throughput(plans, tenants, minutes):
    succeeded = [plan for plan in plans if plan.outcome == "succeeded"]
    waits = sorted(gang.started - gang.submitted for gang in tenants.gangs.values() if gang.started)
    yield "plans that succeeded, a minute", f"{len(succeeded) / minutes:.1f}"
    yield "gangs that started, a minute", f"{len(waits) / minutes:.1f}"
    if succeeded:
        spans = [(plan.status.finished_at - plan.status.started_at).total_seconds() for plan in succeeded]
        yield "seconds for a plan, median and most", f"{statistics.median(spans):.0f}, {max(spans):.0f}"
        yield "seconds of a gang's wait, median and most", f"{statistics.median(waits):.0f}, {waits[-1]:.0f}"


def _outcomes(plans, cluster):
    yield "outcomes", dict(Counter(f"{plan.outcome} {plan.status.reason}" for plan in plans).most_common())
    yield "evictions in the audit log", len(outcomes.evicted(cluster))
    yield "evictions in the plans", sum(plan.status.evictions for plan in plans)
    yield "evictions in vain", sum(plan.evictions_in_vain for plan in plans)


def _bounds(samples):
    counts, waits = [each.plans for each in samples], Counter(w for each in samples for w in each.waits)
    yield "plans at once, mean and most", f"{statistics.mean(counts):.1f}, {max(counts)}"
    yield "spare GPUs, median", statistics.median(each.spare_gpus for each in samples)
    share = statistics.mean(each.has_room_for_more for each in samples)
    yield "time in which they add up to one more gang", f"{share:.0%}"
    yield "how gangs spent their wait", {why: f"{n / waits.total():.1%}" for why, n in waits.most_common()}


def _leaks(cluster):
    """Names each object that still has one of our taints, labels or annotations."""
    return [
        f"{kind}/{each['metadata']['name']}"
        for kind in ("Node", "Pod", "Job")
        for each in cluster.api.list(kind)
        if keys.GROUP in (marks := _marks(each)) or keys.TAINT in marks
    ]


def _marks(obj):
    return json.dumps([obj["spec"].get("taints"), *map(obj["metadata"].get, ("labels", "annotations"))])


def _stranded(cluster, tenants):
    return sorted(tenants.small_jobs.keys() - outcomes.running_apps(cluster).keys())
