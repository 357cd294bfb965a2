"""Runs Koordinator: koord-scheduler and koord-manager if KOORD_SCHEDULER, KOORD_MANAGER and
KOORDINATOR_MANIFESTS are set, and otherwise a stand-in. No koordlet runs, so the tests write what it would.
"""

import json
import os
from collections import defaultdict
from contextlib import contextmanager, suppress

import yaml

from tests import objects
from tests.e2e.crds import crd
from tests.e2e.outcomes import free_gpus
from tests.objects import GPU
from tests.plane.client import ApiError
from tests.plane.kubelet import condition
from tests.plane.playing import playing
from tests.plane.release import installed
from tests.plane.waiting import wait_for

REAL = "KOORD_SCHEDULER" in os.environ
API_VERSION = "scheduling.koordinator.sh/v1alpha1"
GROUPS = "scheduling.sigs.k8s.io/v1alpha1"
METRICS = "slo.koordinator.sh/v1alpha1"
SCHEDULER = "koord-scheduler"
USER = f"system:serviceaccount:koordinator-system:{SCHEDULER}" if REAL else "admin"
"""The scheduler writes under this name."""
MEMBER = "pod-group.scheduling.sigs.k8s.io"
QUOTA = "quota.scheduling.koordinator.sh/name"
ALLOCATED = "scheduling.koordinator.sh/device-allocated"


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


def pod_group(name, members):
    return objects.resource(GROUPS, "PodGroup", name, namespace="ml", spec={"minMember": members})


def elastic_quota(name, most, least=0, *, namespace="ml", annotations=None):
    spec = {"max": {GPU: str(most)}, "min": {GPU: str(least)}}
    return objects.resource(
        GROUPS, "ElasticQuota", name, namespace=namespace, annotations=annotations, spec=spec
    )


def node_metric(node, cpu, pods=None):
    """So many of the node's cores are busy, and `pods` says how many of them each pod keeps busy."""
    status = {
        "updateTime": objects.LONG_AGO,
        "nodeMetric": {"nodeUsage": {"resources": {"cpu": str(cpu), "memory": "8Gi"}}},
        "podsMetric": [
            {"namespace": "ml", "name": name, "podUsage": {"resources": {"cpu": str(cores)}}}
            for name, cores in (pods or {}).items()
        ],
    }
    return objects.resource(METRICS, "NodeMetric", node, status=status)


def _device(node):
    card = {
        f"koordinator.sh/gpu-{k}": v for k, v in {"core": 100, "memory-ratio": 100, "memory": "80Gi"}.items()
    }
    cards = [
        {"type": "gpu", "id": f"GPU-{node}-{minor}", "minor": minor, "health": True, "resources": card}
        for minor in range(8)
    ]
    return objects.resource(API_VERSION, "Device", node, spec={"devices": cards})


def lay_out(cluster, placed):
    """Has the scheduler put each node's workloads, of one pod each, on it while the others are cordoned."""
    for node, workloads in placed.items():
        cluster.create(_device(node), objects.node(node), node_metric(node, 0) | {"status": {}})
        report_load(cluster, node, 1)
        cluster.create(*workloads)
        for each in workloads:
            cluster.wait_until_running(each["metadata"]["name"])
        cluster.api.patch("Node", node, {"spec": {"unschedulable": True}})
    for node in placed:
        cluster.api.patch("Node", node, {"spec": {"unschedulable": None}})


def report_load(cluster, node, cpu):
    cluster.api.patch("NodeMetric", node, {"status": node_metric(node, cpu)["status"]}, subresource="status")


def cards_of(pod):
    return [card["id"] for card in json.loads(pod["metadata"]["annotations"][ALLOCATED])["gpu"]]


@contextmanager
def running(cluster, folder):
    with _real(cluster, folder) if REAL else _stand_in(cluster):
        yield


@contextmanager
def _real(cluster, folder):
    with installed(cluster.plane, folder, "KOORDINATOR_MANIFESTS") as release:
        [port] = release.ports.values()
        quiet = ("--enable-leader-election=false", "--enable-pprof=false", "--metrics-addr=0")
        webhooks = {"WEBHOOK_PORT": str(port), "WEBHOOK_CERT_DIR": str(release.folder / "certificates")}
        flags = (*quiet, "--health-probe-addr=0", "--controllers=")
        release.start("KOORD_MANAGER", "koord-manager", *flags, **webhooks)

        [shipped] = release.shipped("ConfigMap", "koord-scheduler-config")["data"].values()
        config = yaml.safe_load(shipped) | {
            "leaderElection": {"leaderElect": False},
            "clientConnection": {"kubeconfig": str(release.kubeconfig(SCHEDULER))},
        }
        (path := release.folder / "config.json").write_text(json.dumps(config))
        flags = ("--port=0", "--secure-port=0", "--enable-network-topology-manager=true", "--v=4")
        release.start("KOORD_SCHEDULER", SCHEDULER, f"--config={path}", *flags)

        wait_for(lambda: _webhooks_answer(cluster.api))
        wait_for(lambda: cluster.api.list("ElasticQuota", None), "the scheduler to make its own quotas")
        yield


def _webhooks_answer(api):
    """The API server ignores these while they do not, so only a refusal shows it."""
    try:
        api.request("POST", api.path("ElasticQuota"), elastic_quota("probe", 1, least=2), dryRun="All")
    except ApiError as error:
        return error.status == 400
    return False


@contextmanager
def _stand_in(cluster):
    definitions = [
        crd(API_VERSION, "Reservation", "reservations", namespaced=False),
        crd(API_VERSION, "Device", "devices", namespaced=False),
        crd(METRICS, "NodeMetric", "nodemetrics", namespaced=False),
        crd(GROUPS, "PodGroup", "podgroups"),
        crd(GROUPS, "ElasticQuota", "elasticquotas"),
    ]
    for each in definitions:
        each["spec"]["versions"][0]["subresources"] = {"status": {}}
    cluster.create(*definitions)
    with playing(StandIn(cluster).reconcile):
        yield


class StandIn:
    """It schedules by GPUs, taints, quotas and CPU load, and picks a pod's cards before it binds the pod.

    It nominates a pod that it is about to bind. koord-scheduler clears that when the binding is refused or
    the rest of the gang has no room, and soon tries again; here it stays, so that no test is lucky.
    A Reservation gets its node by a write to its status, past any fence.
    """

    def __init__(self, cluster):
        self._cluster, self._api = cluster, cluster.api

    def reconcile(self):
        view = _View(self._cluster)
        for each in view.reservations:
            template = each["spec"]["template"]
            if _phase(each) == "Pending" and (node := view.home(template)):
                return self._report(each, _available(template, node))
            if "status" not in each:
                self._report(each, {"phase": "Pending"})
        for name, pods in view.waiting().items():
            if self._schedule(view, pods, view.minimum(name)):
                return None
        return None

    def _schedule(self, view, pods, minimum):
        """Returns whether it bound a pod, which leaves the view behind."""
        homes = view.homes(pods)
        if len(homes) < minimum:
            for pod in pods:
                self._refuse(pod)
                self._nominate(pod, homes[0][1] if homes else None)
            return False
        return sum(self._bind(view, pod, node) for pod, node in homes) > 0

    def _refuse(self, pod):
        if not condition(pod, "PodScheduled"):
            status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
            self._api.patch("Pod", _name(pod), {"status": status}, subresource="status")

    def _nominate(self, pod, node):
        if pod["status"].get("nominatedNodeName") != node:
            self._api.patch("Pod", _name(pod), {"status": {"nominatedNodeName": node}}, subresource="status")

    def _bind(self, view, pod, node):
        self._nominate(pod, node)
        bound = (each for each in self._cluster.pods() if each["spec"].get("nodeName") == node)
        taken = {
            card
            for each in bound
            if ALLOCATED in each["metadata"].get("annotations", {})
            for card in cards_of(each)
        }
        cards = [{"id": card} for minor in range(8) if (card := f"GPU-{node}-{minor}") not in taken]
        annotations = {ALLOCATED: json.dumps({"gpu": cards[: _gpus(pod)]})}
        self._api.patch("Pod", _name(pod), {"metadata": {"annotations": annotations}})
        with suppress(ApiError):  # The fence refused it.
            self._cluster.bind(_name(pod), node)
            if own := view.reservation_of(pod, node):
                self._report(own, {"phase": "Succeeded"} | owned_by(pod))
            return True
        return False

    def _report(self, reservation, status):
        self._api.patch("Reservation", _name(reservation), {"status": status}, subresource="status")


class _View:
    """It holds what the scheduler knows in one round."""

    def __init__(self, cluster):
        self._pods, self._free = cluster.pods(), free_gpus(cluster)
        self._nodes, self._groups, self._quotas, self._metrics = (
            {_name(each): each for each in cluster.api.list(kind)}
            for kind in ("Node", f"{GROUPS}/PodGroup", "ElasticQuota", "NodeMetric")
        )
        self.reservations = cluster.api.list("Reservation")
        self._available = [each for each in self.reservations if _phase(each) == "Available"]
        for each in self._available:
            self._free[each["status"]["nodeName"]] -= _gpus(each["spec"]["template"])

    def waiting(self):
        """Returns the pending pods by the name of their group, or else by their own."""
        found = defaultdict(list)
        for pod in self._pods:
            if pod["spec"]["schedulerName"] == SCHEDULER and "nodeName" not in pod["spec"]:
                found[_label(pod, MEMBER) or _name(pod)].append(pod)
        return found

    def minimum(self, group):
        """Once one member is bound, the rest are scheduled one by one."""
        begun = any("nodeName" in pod["spec"] for pod in self._pods if _label(pod, MEMBER) == group)
        return self._groups[group]["spec"]["minMember"] if group in self._groups and not begun else 1

    def homes(self, pods):
        homes = []
        for pod in pods:
            if self._is_within_quota(pod, homes) and (node := self.home(pod, homes)):
                homes.append((pod, node))
        return homes

    def home(self, pod, assumed=()):
        def room(node):
            own = self.reservation_of(pod, node)
            taken = sum(_gpus(each) for each, home in assumed if home == node)
            return self._free[node] - taken + (_gpus(own["spec"]["template"]) if own else 0)

        fitting = [n for n in self._free if self._accepts(n, pod) and room(n) >= _gpus(pod)]
        return max(fitting, key=lambda node: bool(self.reservation_of(pod, node)), default=None)

    def reservation_of(self, pod, node):
        here = (each for each in self._available if each["status"]["nodeName"] == node)
        return next((each for each in here if _owns(pod, each)), None)

    def _accepts(self, name, pod):
        spec, metric = self._nodes[name]["spec"], self._metrics.get(name, {})
        load = metric["status"]["nodeMetric"]["nodeUsage"]["resources"]["cpu"] if "status" in metric else 0
        tolerated = {(each.get("key"), each.get("value")) for each in pod["spec"].get("tolerations", [])}
        taints = {(each["key"], each.get("value")) for each in spec.get("taints", [])}
        return (
            pod["spec"].get("nodeName", name) == name
            and not spec.get("unschedulable")
            and int(load) + 1 <= 0.65 * 64
            and ((None, None) in tolerated or taints <= tolerated)
        )

    def _is_within_quota(self, pod, assumed):
        if not (quota := self._quotas.get(_label(pod, QUOTA))):
            return True
        charged = [pod, *(each for each, _ in assumed), *(p for p in self._pods if "nodeName" in p["spec"])]
        used = sum(_gpus(each) for each in charged if _label(each, QUOTA) == _name(quota))
        return used <= int(quota["spec"]["max"][GPU])


def _name(obj):
    return obj["metadata"]["name"]


def _label(pod, key):
    return pod["metadata"].get("labels", {}).get(key)


def _phase(reservation):
    return reservation.get("status", {}).get("phase", "Pending")


def _owns(pod, reservation):
    [owner] = reservation["spec"]["owners"]
    return owner["labelSelector"]["matchLabels"]["app"] == _label(pod, "app")


def _requests(pod):
    return pod["spec"]["containers"][0]["resources"]["requests"]


def _gpus(pod):
    return int(_requests(pod).get(GPU, 0))
