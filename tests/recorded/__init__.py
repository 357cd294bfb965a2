"""Clusters as the frameworks' real controllers left them, so that CI reads what those really write.

A run with the real programs and RECORD=1 saves them again.
"""

import json
import os
from datetime import datetime, timedelta
from pathlib import Path

from tests import offline

FOLDER = Path(__file__).parent
BUILT_IN = "nodes,namespaces,pods,deployments,replicasets,statefulsets,jobs.batch,services,priorityclasses"


def save(cluster, name):
    """Saves every field of the workloads and of the custom resources, one object to a line."""
    if os.environ.get("RECORD"):
        custom = [each["metadata"]["name"] for each in cluster.api.list("CustomResourceDefinition")]
        listing = cluster.kubectl("get", ",".join([BUILT_IN, *custom]), "--all-namespaces", "-o", "json")
        lines = [json.dumps(each, separators=(",", ":")) + "\n" for each in json.loads(listing)["items"]]
        (FOLDER / f"{name}.jsonl").write_text("".join(lines))


def load(name):
    return [json.loads(line) for line in (FOLDER / f"{name}.jsonl").read_text().splitlines()]


def plans(items, **options):
    """The entries of `defrag plan -o json` by the gang's name, an hour after the last object was made."""
    made = max(datetime.fromisoformat(each["metadata"]["creationTimestamp"]) for each in items)
    entries = offline.plan_all(items, now=made + timedelta(hours=1), **options)
    return {entry["gang"]["name"]: entry for entry in entries}
