"""Runs Kueue: the real manager if KUEUE_MANAGER and KUEUE_MANIFESTS are set, and otherwise a stand-in."""

import copy
import os
from collections import Counter
from contextlib import contextmanager

from tests import kueue_objects as kueue
from tests.e2e.crds import crd
from tests.objects import GPU
from tests.plane.playing import playing
from tests.plane.release import installed

REAL = "KUEUE_MANAGER" in os.environ
KINDS = {
    "Workload": "workloads",
    "LocalQueue": "localqueues",
    "ClusterQueue": "clusterqueues",
    "ResourceFlavor": "resourceflavors",
    "Topology": "topologies",
}
WORKLOAD = f"{kueue.V1BETA2}/Workload"
TOPOLOGY_GATE = {"name": f"{kueue.GROUP}/topology"}
ELASTIC = {f"{kueue.GROUP}/elastic-job": "true"}
ELASTIC_GATE = {"name": f"{kueue.GROUP}/elastic-job"}


@contextmanager
def running(cluster, folder):
    with _real(cluster, folder) if REAL else _stand_in(cluster):
        yield


def defaulted(owner):
    """The stand-in has no webhook, so this adds to a Job or a Deployment what Kueue's would."""
    if REAL:
        return owner
    template = (owner := copy.deepcopy(owner))["spec"]["template"]
    if owner["kind"] == "Deployment":
        template["metadata"]["labels"] |= kueue.QUEUE | {f"{kueue.GROUP}/managed": "true"}
        template["spec"]["schedulingGates"] = [{"name": f"{kueue.GROUP}/admission"}, TOPOLOGY_GATE]
    elif ELASTIC.items() <= owner["metadata"].get("annotations", {}).items():
        template["spec"]["schedulingGates"] = [ELASTIC_GATE]
    return owner


@contextmanager
def _real(cluster, folder):
    with installed(cluster.plane, folder, "KUEUE_MANIFESTS") as release:
        release.start_manager("kueue", featureGates={"VisibilityOnDemand": False})
        release.mount("kueue-webhook-server-cert")
        release.wait_until_admitted(kueue.job("probe", 1))
        yield


@contextmanager
def _stand_in(cluster):
    namespaced = ("Workload", "LocalQueue")
    cluster.create(
        *(crd(kueue.V1BETA2, kind, plural, namespaced=kind in namespaced) for kind, plural in KINDS.items())
    )
    with playing(StandIn(cluster.api).reconcile):
        yield


class StandIn:
    """Admits in order of age, by GPUs alone, to untainted nodes of one rack. Like Kueue, it sees no fence.

    It evicts a Job's Workload that is assigned to a tainted node and has no live pod there. Kueue would first
    look for another node.

    An elastic Job is admitted at any size and to no particular nodes, and keeps one Workload.
    """

    def __init__(self, api):
        self._api = api

    def reconcile(self):
        api = self._api
        self._nodes = api.list("Node")  # Once, so that a change cannot favour a later Workload.
        pods = [pod for pod in api.list("Pod") if pod["status"]["phase"] not in ("Succeeded", "Failed")]
        owners = {pod["metadata"]["uid"]: pod | {"apiVersion": "v1", "kind": "Pod"} for pod in pods}
        owners |= {
            job["metadata"]["uid"]: job | {"apiVersion": "batch/v1", "kind": "Job"} for job in api.list("Job")
        }
        workloads = {each["metadata"]["ownerReferences"][0]["uid"]: each for each in api.list(WORKLOAD)}
        for uid, owner in sorted(owners.items(), key=lambda item: item[1]["metadata"]["creationTimestamp"]):
            if not kueue.QUEUE.items() <= owner["metadata"].get("labels", {}).items():
                continue
            if ELASTIC.items() <= owner["metadata"].get("annotations", {}).items():
                self._follow(owner, workloads.get(uid), pods)
            elif uid not in workloads:
                api.create(kueue.workload(owner, {}))
            elif _is_evicted(workloads[uid]) or not workloads[uid]["spec"].get("active", True):
                self._evict(owner, workloads[uid])
            elif self._has_failed_node(owner, workloads[uid], pods):
                self._evict(owner, workloads[uid], "NodeFailures")
            elif "admission" in workloads[uid]["status"]:
                self._release(owner, workloads[uid], pods)
            elif self._admit(
                workloads[uid], [each for key, each in workloads.items() if key in owners], pods
            ):
                return

    def _follow(self, job, workload, pods):
        if not workload:
            self._api.create(elastic_workload(job))
        elif job["spec"]["suspend"]:
            self._api.patch("Job", job["metadata"]["name"], {"spec": {"suspend": False}})
        elif (size := job["spec"]["parallelism"]) != workload["spec"]["podSets"][0]["count"]:
            counts = ["/spec/podSets/0/count"]
            if size > workload["spec"]["podSets"][0]["count"]:  # Only growth is admitted anew.
                counts.append("/status/admission/podSetAssignments/0/count")
            change = [{"op": "replace", "path": path, "value": size} for path in counts]
            self._api.patch(WORKLOAD, workload["metadata"]["name"], change)
        for pod in pods:
            if ELASTIC_GATE in pod["spec"].get("schedulingGates", ()):
                self._api.patch("Pod", pod["metadata"]["name"], {"spec": {"schedulingGates": None}})

    def _has_failed_node(self, owner, workload, pods):
        tainted = {node["metadata"]["name"] for node in self._nodes if node["spec"].get("taints")}
        live = {
            pod["spec"].get("nodeName")
            for pod in pods
            if _is_of(owner, pod) and "deletionTimestamp" not in pod["metadata"]
        }
        return owner["kind"] == "Job" and bool(tainted.intersection(_homes(workload)) - live)

    def _evict(self, job, workload, reason="Deactivated"):
        """Once begun it is finished, even if the Workload is active again."""
        name, status = job["metadata"]["name"], workload["status"]
        if "admission" not in status:
            return
        if not _is_evicted(workload):
            evicted = {"type": "Evicted", "status": "True", "reason": reason}
            change = {"conditions": [*status["conditions"], evicted]}
        elif job["status"].get("active") or not job["spec"]["suspend"]:
            self._api.patch("Job", name, {"spec": {"suspend": True}})
            return
        else:
            change = {"admission": None, **kueue.refused("The workload is deactivated")}
        self._api.patch(WORKLOAD, workload["metadata"]["name"], {"status": change})

    def _admit(self, workload, workloads, pods):
        gpus, count = (
            _gpus(workload["spec"]["podSets"][0]["template"]),
            workload["spec"]["podSets"][0]["count"],
        )
        used = Counter()
        for other in workloads:
            used.update(_homes(other) * _gpus(other["spec"]["podSets"][0]["template"]))
        [queue] = self._api.list("ClusterQueue")
        quota = int(queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][-1]["nominalQuota"])
        status = kueue.refused(kueue.NO_QUOTA if used.total() + gpus * count > quota else kueue.NO_FIT)
        for pod in pods:
            if f"{kueue.GROUP}/workload" not in pod["metadata"].get("annotations", {}):
                used[pod["spec"].get("nodeName")] += _gpus(pod)
        seats = {}
        for node in self._nodes:
            name, rack = node["metadata"]["name"], node["metadata"]["labels"][kueue.RACK]
            if not node["spec"].get("taints"):
                seats.setdefault(rack, []).extend(
                    [name] * ((int(node["status"]["allocatable"][GPU]) - used[name]) // gpus)
                )
        homes = next((names[:count] for names in seats.values() if len(names) >= count), None)
        if homes and status == kueue.refused(kueue.NO_FIT):
            status = kueue.admitted(Counter(homes))
        self._api.patch(WORKLOAD, workload["metadata"]["name"], {"status": status})
        return "admission" in status

    def _release(self, owner, workload, pods):
        mark = {"annotations": {f"{kueue.GROUP}/workload": workload["metadata"]["name"]}}
        if owner["spec"].get("suspend"):
            template = {"metadata": mark, "spec": {"schedulingGates": [TOPOLOGY_GATE]}}
            self._api.patch(
                "Job", owner["metadata"]["name"], {"spec": {"suspend": False, "template": template}}
            )
        if done := owner["status"].get("succeeded"):
            status = {"reclaimablePods": [{"name": "main", "count": done}]}
            self._api.patch(WORKLOAD, workload["metadata"]["name"], {"status": status})
        homes = _homes(workload)
        for pod in pods:
            metadata = pod["metadata"]
            if _is_of(owner, pod) and pod["spec"].get("schedulingGates"):
                home = homes[int(metadata["labels"].get("batch.kubernetes.io/job-completion-index", 0))]
                spec = {"schedulingGates": None, "nodeSelector": {kueue.HOSTNAME: home}}
                self._api.patch("Pod", metadata["name"], {"metadata": mark, "spec": spec})


def elastic_workload(job):
    """Admitted at the Job's present size."""
    status = kueue.admitted({"any": 1})
    [assignment] = status["admission"]["podSetAssignments"]
    del assignment["topologyAssignment"]
    assignment["count"] = job["spec"]["parallelism"]
    workload = kueue.workload(job, status)
    workload["metadata"]["annotations"] |= ELASTIC
    return workload


def _is_of(owner, pod):
    metadata = pod["metadata"]
    return owner["metadata"]["uid"] in (
        metadata["uid"],
        *(o["uid"] for o in metadata.get("ownerReferences", ())),
    )


def _is_evicted(workload):
    return any(
        (each["type"], each["status"]) == ("Evicted", "True")
        for each in workload["status"].get("conditions", ())
    )


def _gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"].get(GPU, 0))


def _homes(workload):
    """A node's name for each of its pods."""
    [assignment] = workload["status"].get("admission", {}).get("podSetAssignments", [{}])
    if "topologyAssignment" not in assignment:
        return []
    [part] = assignment["topologyAssignment"]["slices"]
    names = part["valuesPerLevel"][0]["individual"]
    counts = zip(names["roots"], part["podCounts"]["individual"], strict=True)
    return [names["prefix"] + root for root, count in counts for _ in range(count)]
