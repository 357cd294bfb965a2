"""Runs the product on objects from `tests.objects`, with no cluster."""

import json
from datetime import UTC, datetime, timedelta

from defrag import settings
from defrag.cluster.codec import decode
from defrag.cluster.pods import Pod
from defrag.cluster.snapshot import Snapshot
from defrag.policy.decide import decide
from defrag.policy.document import document
from defrag.policy.situation import Situation
from defrag.policy.victims import Judge
from defrag.policy.waiting import find_waiting
from defrag.reasons import Refusal
from defrag.workloads.registry import KINDS
from tests import objects

NOW = datetime(2025, 1, 1, tzinfo=UTC)
SIMPLE = {"n1": [4, 2, 1], "n2": [4, 2], "n3": [4, 2, 1]}


def ago(**span):
    return (NOW - timedelta(**span)).isoformat()


def snapshot(items, now=NOW):
    kinds = {(kind.KIND.group, kind.KIND.name): kind for kind in KINDS}
    typed = ((kinds.get((item["apiVersion"].rpartition("/")[0], item["kind"])), item) for item in items)
    return Snapshot.of((decode(json.dumps(item), kind) for kind, item in typed if kind), now)


def situation(items, *, fenced=True, **flags):
    return Situation(snapshot(items), settings.load(flags, {}, None), fenced)


def plan_all(items, **options):
    """The entries of `defrag plan -o json`."""
    seen = situation(items, **options)
    return document(list(decide(seen, find_waiting(seen))))["plans"]


def plan(items, **options):
    [entry] = plan_all(items, **options)
    return entry


def codes(entry):
    return [reason["code"] for reason in entry["reasons"]]


def why_it_stays(items, name, *, gang_priority=0, **options):
    """The reason code, or None if the pod may move."""
    seen = situation(items, **options)
    verdict = Judge(seen).for_gang(seen.snapshot.get(Pod, name, objects.NAMESPACE), gang_priority)
    return verdict.reason if isinstance(verdict, Refusal) else None


def waiting_job(gpus, pods=1, name="train", **options):
    job = objects.job(name, gpus, pods, indexed=pods > 1, **options)
    return [job, *(objects.pod_of(job, f"{name}-{index}") for index in range(pods))]


def changed(item, **sections):
    """A copy with these top-level sections updated: `changed(pod, status={"phase": "Failed"})`."""
    return item | {name: item.get(name, {}) | values for name, values in sections.items()}
