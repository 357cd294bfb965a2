"""Lays a scenario out on a new control plane, submits the gangs, and follows every pod."""

import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from urllib3.exceptions import HTTPError

from benchmarks.comparison.scenario import CHECKPOINT_HOURS, GANGS, NODE_GPUS, NODES, Job, Service
from benchmarks.comparison.score import score
from benchmarks.daemon.stage import app_of, fresh_cluster
from tests import objects
from tests.plane import kai
from tests.plane.cluster import is_running
from tests.plane.waiting import wait_for

START_SECONDS, STOP_SECONDS = 10, 3
_SERVICE_AGE_HOURS = 24


def run(contender, workloads, seconds, folder):
    with fresh_cluster(folder) as cluster, contender.installed(cluster, folder):
        _lay_out(cluster, contender, workloads)
        cluster.kubelet.behave(start_delay=START_SECONDS, stop_delay=STOP_SECONDS)
        with contender.watching(cluster, folder):
            pods, changes = cluster.pods(), []
            began = time.monotonic()
            threading.Thread(target=_follow, args=(cluster.api, began, changes), daemon=True).start()
            cluster.create(*(_gang(name, size, contender) for name, size in GANGS.items()))
            contender.begin(cluster, folder)
            while time.monotonic() - began < _length(score(workloads, pods, list(changes)), seconds):
                time.sleep(1)
            result = score(workloads, pods, list(changes))
        for process in cluster.processes:
            if process.status is not None:
                raise RuntimeError(f"{process.command[0]} exited:\n{process.stderr[-2000:]}")
            process.kill()
        return result


def _length(result, most):
    """A run ends early once all gangs run, and the last replacements have had time to start."""
    all_run = len(result.started) == len(GANGS)
    return min(most, max(result.started.values()) + START_SECONDS) if all_run else most


def _follow(api, began, changes):
    with suppress(HTTPError):  # The watch ends with the API server.
        for event, pod in api.watch("Pod"):
            changes.append((time.monotonic() - began, event, pod))


def _gang(name, size, contender):
    options = {"schedulerName": contender.scheduler, "labels": contender.labels("Job")}
    gang = objects.job(name, NODE_GPUS, size, indexed=True, **options)
    gang["metadata"]["annotations"][kai.MIN_MEMBER] = str(size)
    return gang


def _objects(workload, contender):
    name, options = workload.name, {"schedulerName": contender.scheduler}
    if isinstance(workload, Job):
        saves = {"gpu-defrag.dev/checkpoint": f"{CHECKPOINT_HOURS * 60:.0f}m"} if workload.checkpoints else {}
        yield objects.job(name, workload.gpus, labels=contender.labels("Job"), annotations=saves, **options)
        return
    labels = contender.labels("Deployment")
    yield objects.deployment(name, workload.gpus, len(workload.homes), labels=labels, **options)
    yield objects.service(name)
    if workload.min_available:
        spec = {"minAvailable": workload.min_available, "selector": {"matchLabels": {"app": name}}}
        yield objects.resource(
            "policy/v1", "PodDisruptionBudget", name, namespace=objects.NAMESPACE, spec=spec
        )


def _lay_out(cluster, contender, workloads):
    """The pods are bound before any node exists, so no scheduler can choose otherwise."""
    by_name = {each.name: each for each in workloads}
    homes = {each.name: list(each.homes) for each in workloads}
    cluster.create(*(each for workload in workloads for each in _objects(workload, contender)))
    wait_for(lambda: len(cluster.pods()) == sum(len(each.homes) for each in workloads))
    for pod in cluster.pods():
        cluster.bind(pod["metadata"]["name"], homes[app_of(pod)].pop())
    wait_for(lambda: all(map(is_running, cluster.pods())))
    for pod in cluster.pods():
        workload = by_name[app_of(pod)]
        age = timedelta(hours=_SERVICE_AGE_HOURS if isinstance(workload, Service) else workload.age_hours)
        status = {"startTime": (datetime.now(UTC) - age).strftime("%Y-%m-%dT%H:%M:%SZ")}
        cluster.api.patch("Pod", pod["metadata"]["name"], {"status": status}, subresource="status")
    cluster.create(*(objects.node(name, NODE_GPUS) for name in NODES))
    wait_for(lambda: _are_counted(cluster.api.list("PodDisruptionBudget")), "the budgets to count their pods")
    if contender.scheduler == kai.NAME:
        wait_for(lambda: all(kai.GROUP in pod["metadata"].get("annotations", {}) for pod in cluster.pods()))


def _are_counted(budgets):
    return all(0 < each["status"]["expectedPods"] == each["status"]["currentHealthy"] for each in budgets)
