"""KAI on the test plane: its real programs where the environment names them, and otherwise a stand-in.

KAI_MANIFESTS holds the rendered chart and what KAI's operator adds to it: the service accounts, Deployments,
webhook configurations and the scheduler's ConfigMap. `PROGRAMS` has the other variables.
"""

import os
import threading
from contextlib import contextmanager

from tests import objects
from tests.e2e.crds import crd
from tests.plane.client import ApiError
from tests.plane.cluster import Cluster
from tests.plane.control_plane import free_ports
from tests.plane.playing import playing
from tests.plane.release import installed
from tests.plane.waiting import wait_for

NAME = "kai-scheduler"
SCHEDULER, BINDER = (f"system:serviceaccount:{NAME}:{account}" for account in ("scheduler", "binder"))
PROGRAMS = {
    "KAI_ADMISSION": "admission",
    "KAI_PODGROUP_CONTROLLER": "podgroup-controller",
    "KAI_QUEUE_CONTROLLER": "queue-controller",
    "KAI_PODGROUPER": "pod-grouper",
    "KAI_BINDER": "binder",
    "KAI_SCHEDULER": "kai-scheduler-default",
}
"""Each variable names the program of a Deployment."""
GROUPS, QUEUES = "scheduling.run.ai/v2alpha2", "scheduling.run.ai/v2"
QUEUE, PREEMPTIBILITY = "kai.scheduler/queue", "kai.scheduler/preemptibility"
MIN_MEMBER, GROUP = "kai.scheduler/batch-min-member", "pod-group-name"
PREEMPTIBLE = {PREEMPTIBILITY: "preemptible", "priorityClassName": "train"}
"""Without these labels, a Deployment has the class `inference`, which is not preemptible."""
_CLASSES = {"train": 50, "inference": 125}


def queue(name, gpus=1000):
    """`gpus` is both its quota and its limit, so nothing is reclaimed from it."""
    free = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {"cpu": free, "memory": free, "gpu": free | {"quota": gpus, "limit": gpus}}
    return objects.resource(QUEUES, "Queue", name, spec={"resources": resources})


def deployment(name, gpus, replicas=1, *, queue="team", labels=None, **options):
    labels = {QUEUE: queue} | (labels or {})
    return objects.deployment(name, gpus, replicas, labels=labels, schedulerName=NAME, **options)


def job(name, gpus, pods=1, *, queue="team", labels=None, **options):
    """Its pods are a gang."""
    made = objects.job(
        name, gpus, pods, labels={QUEUE: queue} | (labels or {}), schedulerName=NAME, **options
    )
    made["metadata"]["annotations"][MIN_MEMBER] = str(pods)
    return made


@contextmanager
def running(plane, folder):
    with (real if "KAI_SCHEDULER" in os.environ else _stand_in)(plane, folder):
        yield


@contextmanager
def real(plane, folder, *scheduler_flags):
    with installed(plane, folder, "KAI_MANIFESTS", {"podgroup-controller": 9443}) as release:
        # Two controllers serve webhooks on one port that no flag changes, so queues go unvalidated.
        plane.api.delete("ValidatingWebhookConfiguration", "kai-queue-validation-v2")
        config = release.folder / "config.yaml"
        config.write_text(release.shipped("ConfigMap", PROGRAMS["KAI_SCHEDULER"])["data"]["config.yaml"])
        quiet, (metrics, plugins) = (
            ["--metrics-bind-address=0", "--health-probe-bind-address=0"],
            free_ports(2),
        )
        flags = {
            "KAI_ADMISSION": [*quiet, f"--webhook-addr={release.ports['admission']}"],
            "KAI_QUEUE_CONTROLLER": ["--metrics-listen-address=0", "--enable-webhook=false"],
            "KAI_SCHEDULER": [
                *(f"--scheduler-conf={config}", f"--listen-address=127.0.0.1:{metrics}"),
                *(f"--plugin-server-port={plugins}", *scheduler_flags),
            ],
        }
        for variable, name in PROGRAMS.items():
            release.start(variable, name, *flags.get(variable, quiet))
        release.wait_until_admitted(objects.pod("probe", schedulerName=NAME))
        release.wait_until_admitted(_group("probe", {"minMember": 1}))
        # KAI schedules no pod whose ConfigMaps are absent, and no controller here publishes this one.
        authority = objects.resource("v1", "ConfigMap", "kube-root-ca.crt", namespace=objects.NAMESPACE)
        release.cluster.create(authority, queue("team"))
        yield release


@contextmanager
def _stand_in(plane, folder):
    cluster, rbac = Cluster(plane, folder), "rbac.authorization.k8s.io/v1"
    if not plane.api.exists("Namespace", NAME):
        plane.api.create(objects.namespace(NAME))
    accounts = [
        {"kind": "ServiceAccount", "name": name, "namespace": NAME} for name in ("scheduler", "binder")
    ]
    role = {"kind": "ClusterRole", "name": "cluster-admin"}
    try:
        cluster.create(
            *(crd(GROUPS, "PodGroup", "podgroups"), crd(QUEUES, "Queue", "queues", namespaced=False)),
            *(objects.resource("v1", "ServiceAccount", each["name"], namespace=NAME) for each in accounts),
            objects.resource(rbac, "ClusterRoleBinding", NAME, roleRef=role, subjects=accounts),
            *(
                objects.resource("scheduling.k8s.io/v1", "PriorityClass", k, value=v)
                for k, v in _CLASSES.items()
            ),
            queue("team"),
        )
        scheduler, binder = (plane.client(cluster.token_of(each["name"], NAME)) for each in accounts)
        wait_for(lambda: plane.api.path(f"{GROUPS}/PodGroup"))
        with playing(lambda: (_group_pods(plane.api), _Cycle(scheduler, binder).run())):
            yield
    finally:
        cluster.clean()


def _group(name, spec, owner=None):
    return objects.resource(GROUPS, "PodGroup", name, namespace=objects.NAMESPACE, owner=owner, spec=spec)


def _group_pods(api):
    """A Job has one group, and each pod of a Deployment has its own."""
    for pod in api.list("Pod", fieldSelector=f"spec.schedulerName={NAME}"):
        metadata = pod["metadata"]
        if GROUP in metadata.get("annotations", {}):
            continue
        [made_by, *_], labels = metadata["ownerReferences"], metadata["labels"]
        owner = api.get("batch/v1/Job", made_by["name"]) if made_by["kind"] == "Job" else pod
        owner = {"apiVersion": "v1", "kind": "Pod"} | owner
        usual = "train" if owner["kind"] == "Job" else "inference"
        spec = {
            "minMember": int(owner["metadata"].get("annotations", {}).get(MIN_MEMBER, 1)),
            "queue": labels[QUEUE],
            "priorityClassName": labels.get("priorityClassName", usual),
            "preemptibility": labels.get(PREEMPTIBILITY, ""),
        }
        name = "pg-{name}-{uid}".format(**owner["metadata"])
        if not api.exists(f"{GROUPS}/PodGroup", name):
            api.create(_group(name, spec, owner))
        api.patch("Pod", metadata["name"], {"metadata": {"annotations": {GROUP: name}}})


class _Cycle:
    """Packs whole groups by priority and age. Room that it has given to a pod is taken until the cycle
    ends, even if the binding is refused, and the next cycle chooses the same again."""

    def __init__(self, api, binder):
        self.api, self.binder = api, binder
        self.pods = [pod for pod in api.list("Pod") if pod["status"]["phase"] in ("Pending", "Running")]
        self.nodes = {node["metadata"]["name"]: node for node in api.list("Node")}
        self.groups = {group["metadata"]["name"]: group for group in api.list(f"{GROUPS}/PodGroup")}
        self.homes = {_name(pod): pod["spec"].get("nodeName") for pod in self.pods}
        self.staying = [pod for pod in self.pods if "deletionTimestamp" not in pod["metadata"]]

    def run(self):
        def turn(group):
            return -_CLASSES[group["spec"]["priorityClassName"]], group["metadata"]["creationTimestamp"]

        for group in sorted(self.groups.values(), key=turn):
            members = [pod for pod in self.staying if self._group_of(pod) is group]
            waiting = [pod for pod in members if not self.homes[_name(pod)]]
            if waiting and len(members) >= group["spec"]["minMember"]:
                self._schedule(group, waiting)

    def _schedule(self, group, waiting):
        if self._exceeds_limit(group["spec"]["queue"], waiting):
            self._refuse(group, waiting, "OverLimit")
        elif not all(self.api.exists("ConfigMap", name) for name in _config_maps(waiting[0])):
            self._refuse(group, waiting, "PodSchedulingErrors", "ConfigMap: Missing required configmaps")
        elif homes := self._place(waiting, self.pods):
            self.homes |= homes
            for name, node in homes.items():
                self._bind(name, node)
        elif homes := self._place(waiting, self.staying):
            self.homes |= homes
        else:
            self._refuse(group, waiting, "PodSchedulingErrors")
            self._consolidate(group, waiting)

    def _bind(self, name, node, *, again=True):
        """The binder tries once more after a second, without a look at the node."""
        try:
            self.binder.post("Pod", name, "binding", {"metadata": {"name": name}, "target": {"name": node}})
        except ApiError:
            if again:
                threading.Timer(1, self._bind, (name, node), {"again": False}).start()

    def _consolidate(self, group, waiting):
        """Deletes one pod, if that makes room and the pod fits elsewhere. No budget is asked."""
        for pod in self.staying if _is_preemptible(group) else ():
            others = [each for each in self.staying if each is not pod]
            movable = "nodeName" in pod["spec"] and _is_preemptible(self._group_of(pod))
            if movable and self._place([*waiting, pod], others):
                return self.api.delete("Pod", _name(pod))
        return None

    def _place(self, pods, present):
        free = {name: int(node["status"]["allocatable"][objects.GPU]) for name, node in self.nodes.items()}
        for pod in present:
            if self.homes[_name(pod)] in free:
                free[self.homes[_name(pod)]] -= _gpus(pod)
        homes = {}
        for pod in pods:
            fitting = [n for n in free if free[n] >= _gpus(pod) and _tolerates(pod, self.nodes[n])]
            if not fitting:
                return {}
            homes[_name(pod)] = node = min(fitting, key=free.get)
            free[node] -= _gpus(pod)
        return homes

    def _exceeds_limit(self, name, waiting):
        limit = self.api.get(f"{QUEUES}/Queue", name)["spec"]["resources"]["gpu"]["limit"]
        using = [p for p in self.staying if self.homes[_name(p)] and p["metadata"]["labels"][QUEUE] == name]
        return limit < sum(map(_gpus, [*using, *waiting]))

    def _refuse(self, group, waiting, reason, message=""):
        status = {"schedulingConditions": [{"reasons": [{"reason": reason, "message": message}]}]}
        if group.get("status") != status:
            self.api.patch(f"{GROUPS}/PodGroup", _name(group), {"status": status})
        refusal = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
        for pod in waiting:
            if not pod["status"].get("conditions"):
                unchanged = {"resourceVersion": pod["metadata"]["resourceVersion"]}
                self.api.patch(
                    "Pod", _name(pod), {"metadata": unchanged, "status": refusal}, subresource="status"
                )

    def _group_of(self, pod):
        return self.groups.get(pod["metadata"].get("annotations", {}).get(GROUP))


def _name(obj):
    return obj["metadata"]["name"]


def _gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"][objects.GPU])


def _is_preemptible(group):
    usual = "preemptible" if group and group["spec"]["priorityClassName"] == "train" else ""
    return bool(group) and (group["spec"].get("preemptibility") or usual) == "preemptible"


def _tolerates(pod, node):
    tolerated = {(each.get("key"), each.get("value")) for each in pod["spec"]["tolerations"]}
    taints = {(each["key"], each["value"]) for each in node["spec"].get("taints", ())}
    return (None, None) in tolerated or taints <= tolerated


def _config_maps(pod):
    return [each["configMapRef"]["name"] for each in pod["spec"]["containers"][0].get("envFrom", ())]
