"""Koordinator's Reservations, and a stand-in for koord-scheduler that follows its reservation plugin.

With KOORDINATOR_CRD set to the file of the real CRD, every object and status is validated against that.
"""

import os
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tests import objects
from tests.e2e.crds import crd
from tests.e2e.outcomes import free_gpus
from tests.objects import GPU
from tests.plane.client import ApiError
from tests.plane.playing import playing

API_VERSION = "scheduling.koordinator.sh/v1alpha1"
SCHEDULER = "koord-scheduler"


def reservation(name, gpus, node=None, *, app="train", labels=None, pod=None, status=None, **spec):
    """For the pods labelled `app`: Available on `node`, or else pending. `pod` adds to its template."""
    template = objects.template(gpus, **{"schedulerName": SCHEDULER} | (pod or {}))
    owners = [{"labelSelector": {"matchLabels": {"app": app}}}]
    spec = {"template": template, "owners": owners, "ttl": "0s"} | spec
    status = (_available(template, node) if node else {}) | (status or {})
    return objects.resource(API_VERSION, "Reservation", name, labels=labels, spec=spec, status=status)


def _available(template, node):
    return {"phase": "Available", "nodeName": node, "allocatable": _requests(template)}


def owned_by(*pods):
    return {"currentOwners": [{k: pod["metadata"][k] for k in ("namespace", "name", "uid")} for pod in pods]}


@contextmanager
def running(cluster):
    if path := os.environ.get("KOORDINATOR_CRD"):
        definition = yaml.safe_load(Path(path).read_text())
        del definition["spec"]["versions"][0]["subresources"]
    else:
        definition = crd(API_VERSION, "Reservation", "reservations", namespaced=False)
    cluster.create(definition)
    with playing(lambda: _schedule(cluster)):
        yield


def _schedule(cluster):
    """By GPUs and taints alone. A Reservation gets its node by a write to its status, past any fence."""
    if not (reservations := cluster.api.list("Reservation")):
        return None
    free = free_gpus(cluster)
    nodes = {node["metadata"]["name"]: node for node in cluster.api.list("Node")}
    available = [each for each in reservations if each["status"].get("phase") == "Available"]
    for each in available:
        free[each["status"]["nodeName"]] -= _gpus(each["spec"]["template"])

    def home(pod):
        return next((n for n in free if free[n] >= _gpus(pod) and _tolerates(pod, nodes[n])), None)

    for each in reservations:
        template = each["spec"]["template"]
        if each["status"].get("phase", "Pending") == "Pending" and (node := home(template)):
            return _report(cluster, each, _available(template, node))
    for pod in cluster.pods():
        if pod["spec"]["schedulerName"] != SCHEDULER or "nodeName" in pod["spec"]:
            continue
        own = next((each for each in available if _owns(pod, each)), None)
        if own and _tolerates(pod, nodes[node := own["status"]["nodeName"]]):
            if free[node] + _gpus(own["spec"]["template"]) >= _gpus(pod):
                cluster.bind(pod["metadata"]["name"], node)
                return _report(cluster, own, {"phase": "Succeeded"} | owned_by(pod))
        elif node := home(pod):
            with suppress(ApiError):  # The fence refused it.
                return cluster.bind(pod["metadata"]["name"], node)
    return None


def _report(cluster, reservation, status):
    path = cluster.api.path("Reservation", reservation["metadata"]["name"])
    changed = reservation | {"status": reservation["status"] | status}
    cluster.api.request("PUT", path, changed, fieldValidation="Strict")


def _owns(pod, reservation):
    [owner] = reservation["spec"]["owners"]
    return owner["labelSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()


def _tolerates(pod, node):
    tolerated = {(each.get("key"), each.get("value")) for each in pod["spec"].get("tolerations", [])}
    taints = {(each["key"], each.get("value")) for each in node["spec"].get("taints", [])}
    return (None, None) in tolerated or taints <= tolerated


def _requests(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]


def _gpus(pod):
    return int(_requests(pod).get(GPU, 0))
