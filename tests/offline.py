"""Runs the product on objects from `tests.objects`, with no cluster."""

import json
from datetime import UTC, datetime, timedelta

from defrag import settings
from defrag.disruption.eligibility import Eligibility
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.kube.unreadable import decode_object
from defrag.planning.decide import decide
from defrag.planning.document import document
from defrag.reasons import Refusal
from defrag.state.context import Context
from defrag.state.demand import find_demands
from defrag.workloads.registry import KINDS
from tests import objects

NOW = datetime(2025, 1, 1, tzinfo=UTC)
SIMPLE = {"n1": [4, 2, 1], "n2": [4, 2], "n3": [4, 2, 1]}


def ago(**span):
    return (NOW - timedelta(**span)).isoformat()


def snapshot(items, now=NOW):
    kinds = {(kind.KIND.group, kind.KIND.name): kind for kind in KINDS}
    typed = ((kinds.get((item["apiVersion"].rpartition("/")[0], item["kind"])), item) for item in items)
    return Snapshot.of((decode_object(json.dumps(item), kind) for kind, item in typed if kind), now)


def context(items, *, fenced=True, now=NOW, **flags):
    return Context.of(snapshot(items, now), settings.load(flags, {}, None), fenced=fenced)


def plan_all(items, **options):
    """The entries of `defrag plan -o json`."""
    seen = context(items, **options)
    return document(list(decide(seen, find_demands(seen.state))))["plans"]


def plan(items, **options):
    [entry] = plan_all(items, **options)
    return entry


def codes(entry):
    return [reason["code"] for reason in entry["reasons"]]


def why_it_stays(items, name, *, gang_priority=0, **options):
    """The reason code, or None if the pod may move."""
    seen = context(items, **options)
    verdict = Eligibility(seen).for_gang(seen.snapshot.get(Pod, name, objects.NAMESPACE), gang_priority)
    return verdict.reason if isinstance(verdict, Refusal) else None


def waiting_job(gpus, pods=1, name="train", **options):
    job = objects.job(name, gpus, pods, indexed=pods > 1, **options)
    return [job, *(objects.pod_of(job, f"{name}-{index}") for index in range(pods))]


def changed(item, **sections):
    """A copy with these top-level sections updated: `changed(pod, status={"phase": "Failed"})`."""
    return item | {name: item.get(name, {}) | values for name, values in sections.items()}
