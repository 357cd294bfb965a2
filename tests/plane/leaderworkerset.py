"""Runs LeaderWorkerSet: the real manager if LWS_MANAGER and LWS_MANIFESTS are set, and otherwise a stand-in.

The stand-in makes the StatefulSets, and has the pod webhook. It neither rolls out nor recreates a group.
"""

import copy
import os
from contextlib import contextmanager
from functools import partial

from tests import objects
from tests.e2e.crds import crd
from tests.objects import NAMESPACE
from tests.plane.kubelet import is_ready
from tests.plane.playing import playing, pods_of
from tests.plane.sets import domain_of, owned_by, real_manager, sweep
from tests.plane.webhook import pod_webhook
from tests.workloads import frameworks, sets
from tests.workloads.sets import LWS

_NAME, _GROUP, _WORKER, _KEY, _SIZE = (
    f"leaderworkerset.sigs.k8s.io/{key}"
    for key in ("name", "group-index", "worker-index", "group-key", "size")
)
[_EXCLUSIVE] = sets.RACK_PER_GROUP


@contextmanager
def running(cluster, folder):
    if "LWS_MANAGER" in os.environ:
        with real_manager(cluster, folder, "lws", sets.leader_worker_set("probe", 1, 2)):
            yield
        return
    cluster.create(crd(*LWS.rsplit("/", 1), "leaderworkersets"))
    with pod_webhook(cluster, _NAME, _admit), playing(partial(_reconcile, cluster.api)):
        yield
    sweep(cluster.api)


def _reconcile(api):
    for lws in api.list(LWS):
        name = lws["metadata"]["name"]
        if not owned_by(api, "Service", lws):
            spec = {"clusterIP": "None", "selector": {_NAME: name}}
            api.create(objects.resource("v1", "Service", name, namespace=NAMESPACE, owner=lws, spec=spec))
        leaders = owned_by(api, "StatefulSet", lws).get(name)
        leaders = leaders or api.create(_stateful_set(lws, lws, lws["spec"]["replicas"], {_WORKER: "0"}))
        for leader in pods_of(api, leaders).values():
            if "deletionTimestamp" not in leader["metadata"] and not owned_by(api, "StatefulSet", leader):
                _make_workers(api, lws, leader | {"apiVersion": "v1", "kind": "Pod"})


def _make_workers(api, lws, leader):
    topology, size = lws["metadata"].get("annotations", {}).get(_EXCLUSIVE), _size(lws)
    unready = lws["spec"].get("startupPolicy") == "LeaderReady" and not is_ready(leader)
    if size == 1 or unready or (topology and "nodeName" not in leader["spec"]):
        return
    labels = {key: leader["metadata"]["labels"][key] for key in (_GROUP, _KEY)}
    workers = _stateful_set(lws, leader, size - 1, labels)
    workers["spec"]["ordinals"] = {"start": 1}
    if topology:
        workers["spec"]["template"]["spec"]["nodeSelector"] = domain_of(api, leader, topology)
    api.create(workers)


def _size(lws):
    return lws["spec"]["leaderWorkerTemplate"]["size"]


def _stateful_set(lws, owner, replicas, labels):
    template = copy.deepcopy(lws["spec"]["leaderWorkerTemplate"]["workerTemplate"])
    labels, annotations = labels | {_NAME: lws["metadata"]["name"]}, lws["metadata"].get("annotations", {})
    template["metadata"]["labels"] |= labels
    template["metadata"]["annotations"] |= {
        key: annotations[key] for key in annotations.keys() & {_EXCLUSIVE}
    }
    template["metadata"]["annotations"][_SIZE] = str(_size(lws))
    made = objects.stateful_set(owner["metadata"]["name"], replicas=replicas, owner=owner)
    made["spec"] |= {
        "template": template,
        "selector": {"matchLabels": labels},
        "podManagementPolicy": "Parallel",
    }
    return made


def _admit(pod):
    name, labels = pod["metadata"]["name"], pod["metadata"]["labels"]
    if labels.get(_WORKER) != "0":
        labels[_WORKER] = name.rpartition("-")[2]
        return
    labels |= {_GROUP: name.rpartition("-")[2], _KEY: name}
    if _EXCLUSIVE in pod["metadata"]["annotations"]:
        pod["spec"]["affinity"] = frameworks.repels_others(_KEY, name)
