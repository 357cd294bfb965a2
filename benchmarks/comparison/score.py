"""Scores a run by the changes to pods that the API server reported."""

from collections import Counter
from dataclasses import dataclass, field

from benchmarks.comparison.scenario import GANGS, Job, Service
from benchmarks.daemon.stage import app_of
from tests.plane.cluster import is_running


@dataclass
class Score:
    started: dict[str, float] = field(default_factory=dict)
    """Each of these gangs first had all of its pods Ready after so many seconds."""
    gang_pods: int = 0
    """So many of the gangs' pods were Ready at the end."""
    stopped: int = 0
    """So many bound pods were evicted or deleted."""
    broken_budgets: set[str] = field(default_factory=set)
    fewest_ready: dict[str, int] = field(default_factory=dict)
    gpu_hours_lost: float = 0
    left_waiting: int = 0
    """So many pods of the services and Jobs had no node at the end."""


def score(workloads, pods, changes):
    """`pods` are those at the start. A change is the seconds since then, an event's type and a pod."""
    by_name, result = {each.name: each for each in workloads}, Score()
    present = {pod["metadata"]["uid"]: pod for pod in pods}
    first = set(present)
    services = [each for each in workloads if isinstance(each, Service)]
    result.fewest_ready = {each.name: len(each.homes) for each in services}
    ready = Counter(app_of(pod) for pod in pods if is_running(pod))
    for seconds, event, pod in changes:
        uid, app = pod["metadata"]["uid"], app_of(pod)
        before, workload = present.pop(uid, None), by_name.get(app)
        if event != "DELETED" and "deletionTimestamp" not in pod["metadata"]:
            present[uid] = pod
        elif before and "nodeName" in pod["spec"]:
            result.stopped += 1
            if isinstance(workload, Job) and uid in first:
                result.gpu_hours_lost += workload.unsaved_gpu_hours
        ready[app] += (uid in present and is_running(pod)) - bool(before and is_running(before))
        if isinstance(workload, Service):
            result.fewest_ready[app] = min(result.fewest_ready[app], ready[app])
        elif ready[app] == GANGS.get(app):
            result.started.setdefault(app, seconds)
    result.broken_budgets = {s.name for s in services if result.fewest_ready[s.name] < s.min_available}
    result.gang_pods = sum(ready[gang] for gang in GANGS)
    result.left_waiting = sum("nodeName" not in p["spec"] and app_of(p) in by_name for p in present.values())
    return result
