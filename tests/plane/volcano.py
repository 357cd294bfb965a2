"""Volcano on the test plane: the real one where the environment names it, and otherwise a stand-in.

VOLCANO_MANIFESTS names its installer's YAML, and VOLCANO_SCHEDULER, VOLCANO_CONTROLLER_MANAGER and
VOLCANO_WEBHOOK_MANAGER its programs. The stand-in is a second kube-scheduler called `volcano`, which knows
nothing of gangs, shares or HyperNodes. The rest is played: groups are made and admitted, and a Job has its
pods only while its group is admitted.
"""

import json
import os
from contextlib import ExitStack, contextmanager

import yaml

from tests import objects
from tests.e2e.crds import crd
from tests.plane import binaries, release
from tests.plane.cluster import Cluster
from tests.plane.kubelet import condition
from tests.plane.playing import keep_exactly, playing
from tests.plane.waiting import wait_for

BATCH, SCHEDULING = "batch.volcano.sh/v1alpha1", "scheduling.volcano.sh/v1beta1"
TOPOLOGY = "topology.volcano.sh/v1alpha1"
JOB, POD_GROUP, QUEUE = f"{BATCH}/Job", f"{SCHEDULING}/PodGroup", f"{SCHEDULING}/Queue"
GROUP, TASK = "scheduling.k8s.io/group-name", "volcano.sh/task-spec"
QUEUE_NAME = "scheduling.volcano.sh/queue-name"
OVERCOMMIT = 1.2
UNTRIED = "pod group is not ready, 1 Pending, 1 minAvailable; Pending: 1 Unschedulable"
TRIED = "0/3 nodes are unavailable: 3 Insufficient nvidia.com/gpu."


def job(name, gpus, pods=1, *, queue="default", **options):
    """The minimums are written out as Volcano's webhook would, so that files can use it too."""
    template = objects.template(gpus, labels={"app": name}, restartPolicy="Never", **options)
    del template["spec"]["schedulerName"]  # Its pods take the Job's.
    tasks = [{"name": "worker", "replicas": pods, "minAvailable": pods, "template": template}]
    spec = {"schedulerName": "volcano", "queue": queue, "minAvailable": pods, "tasks": tasks}
    return objects.resource(BATCH, "Job", name, namespace=objects.NAMESPACE, spec=spec)


def deployment(name, gpus, replicas=1, *, queue="default", annotations=None, **options):
    annotations = {QUEUE_NAME: queue, **(annotations or {})}
    options |= {"schedulerName": "volcano", "annotations": annotations}
    return objects.deployment(name, gpus, replicas, **options)


def hypernode(name, tier, tier_name, kind, *selectors):
    members = [{"type": kind, "selector": selector} for selector in selectors]
    spec = {"tier": tier, "tierName": tier_name, "members": members}
    return objects.resource(TOPOLOGY, "HyperNode", name, spec=spec)


def queue(name, gpus=None, **spec):
    limit = {} if gpus is None else {"capability": {objects.GPU: str(gpus)}}
    return objects.resource(SCHEDULING, "Queue", name, spec={"weight": 1, **limit, **spec})


def group_of(job):
    metadata, spec = job["metadata"], job["spec"]
    wanted = {
        "minMember": spec["minAvailable"],
        "minTaskMember": {task["name"]: task["minAvailable"] for task in spec["tasks"]},
        "minResources": {objects.GPU: str(sum(map(_gpus, list(pods_of(job))[: spec["minAvailable"]])))},
        **{key: spec[key] for key in ("queue", "networkTopology") if key in spec},
    }
    return objects.resource(
        SCHEDULING, "PodGroup", _group_name(job), namespace=metadata["namespace"], owner=job, spec=wanted
    )


def _group_name(job):
    return "{name}-{uid}".format(**job["metadata"])


def pods_of(job):
    for task in job["spec"]["tasks"]:
        for index in range(task["replicas"]):
            yield objects.resource(
                "v1",
                "Pod",
                f"{job['metadata']['name']}-{task['name']}-{index}",
                namespace=job["metadata"]["namespace"],
                owner=job,
                labels=task["template"]["metadata"]["labels"] | {TASK: task["name"]},
                annotations=task["template"]["metadata"].get("annotations", {})
                | {GROUP: _group_name(job), TASK: task["name"]},
                spec={"schedulerName": job["spec"]["schedulerName"], **task["template"]["spec"]},
            )


def lay_out(cluster, nodes, placed):
    """Is `Cluster.lay_out`. Volcano admits by totals, which come from two nodes that fit no pod."""
    cluster.create(objects.node("no-cpu", 999, cpu="0"), objects.node("no-gpu", 0, cpu="999"))
    cluster.lay_out(nodes, placed)
    for name in ("no-cpu", "no-gpu"):
        cluster.api.delete("Node", name)


def forget_groups(api):
    """The garbage collector takes half a minute to learn of new kinds, and a stale group holds quota."""
    api.delete(JOB)
    for kind in ("Deployment", "ReplicaSet"):
        api.delete(kind)
    api.delete(POD_GROUP)


@contextmanager
def running(plane, folder, *plugins):
    """The real scheduler has its shipped configuration, and these plugins as well."""
    with ExitStack() as cleanup:
        if "VOLCANO_MANIFESTS" in os.environ:
            _start_real(cleanup.enter_context(release.installed(plane, folder, "VOLCANO_MANIFESTS")), plugins)
        else:
            installed = Cluster(plane, folder)
            cleanup.callback(installed.clean)
            _start_stand_in(installed, folder)
            cleanup.enter_context(playing(lambda: _reconcile(plane.api)))
        yield


def _start_real(volcano, plugins):
    def start(variable, deployment, *flags):
        [container] = volcano.shipped("Deployment", deployment)["spec"]["template"]["spec"]["containers"]
        shipped = [flag for flag in container["args"] if flag.startswith("--")]
        ours = [f"--kubeconfig={volcano.kubeconfig(deployment)}", "--enable-healthz=false", "-v=3", *flags]
        env = {"DEBUG_SOCKET_DIR": str(volcano.folder), "KUBE_POD_NAMESPACE": "volcano-system"}
        volcano.start(variable, deployment, *shipped, *ours, **env)

    certificate, [port] = volcano.certificates / "tls.crt", volcano.ports.values()
    start(
        *("VOLCANO_WEBHOOK_MANAGER", "volcano-admission", "--listen-address=127.0.0.1", f"--port={port}"),
        *(f"--tls-cert-file={certificate}", f"--ca-cert-file={certificate}", "--admission-conf="),
        f"--tls-private-key-file={certificate.with_suffix('.key')}",
    )
    volcano.wait_until_admitted(queue("root"))
    [shipped] = volcano.shipped("ConfigMap", "volcano-scheduler-configmap")["data"].values()
    config = yaml.safe_load(shipped)
    config["tiers"][-1]["plugins"] += ({"name": name} for name in plugins)
    path = volcano.folder / "config" / "scheduler.conf"  # Alone, because Volcano watches the whole folder.
    path.parent.mkdir()
    path.write_text(yaml.safe_dump(config))
    start("VOLCANO_SCHEDULER", "volcano-scheduler", f"--scheduler-conf={path}", "--enable-metrics=false")
    start("VOLCANO_CONTROLLER_MANAGER", "volcano-controllers", "--enable-metrics=false")
    volcano.wait_until_admitted(job("probe", 1))


def create_queues(cluster, *queues):
    """The webhook refuses a Job until its queue is open."""
    cluster.create(*queues)
    wait_for(lambda: all(each.get("status", {}).get("state") == "Open" for each in cluster.api.list(QUEUE)))


def _start_stand_in(cluster, folder):
    cluster.create(
        crd(BATCH, "Job", "jobs"),
        crd(SCHEDULING, "PodGroup", "podgroups"),
        crd(SCHEDULING, "Queue", "queues", namespaced=False),
        crd(TOPOLOGY, "HyperNode", "hypernodes", namespaced=False),
        queue("default"),
    )
    start_scheduler(cluster, folder, "volcano")


def start_scheduler(cluster, folder, name):
    """Starts a second kube-scheduler, under this name."""
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(cluster.plane.admin_kubeconfig)},
        "leaderElection": {"leaderElect": False},
        "podMaxBackoffSeconds": 1,
        "profiles": [{"schedulerName": name}],
    }
    path = folder / "scheduler.json"
    path.write_text(json.dumps(config))
    cluster.start(binaries.install() / "kube-scheduler", f"--config={path}", "--secure-port=0")


def _reconcile(api):
    for each in api.list(QUEUE):
        if "status" not in each:
            api.patch(QUEUE, each["metadata"]["name"], {"status": {"state": "Open"}})
    jobs, everyone = api.list(JOB), api.list("Pod")
    pods = [pod for pod in everyone if pod["spec"]["schedulerName"] == "volcano"]
    groups = {each["metadata"]["name"]: each for each in api.list(POD_GROUP)}
    for wanted in (*map(group_of, jobs), *(_adopt(api, pod) for pod in pods if not _group_of_pod(pod))):
        if wanted["metadata"]["name"] not in groups:
            groups[wanted["metadata"]["name"]] = api.create(wanted | {"status": {"phase": "Pending"}})
    total = sum(int(node["status"]["allocatable"].get(objects.GPU, 0)) for node in api.list("Node"))
    _admit(api, groups, everyone, total)
    _report_untried(api, pods, total)
    for each in jobs:
        if groups[_group_name(each)]["status"]["phase"] != "Pending":
            keep_exactly(api, each, pods_of(each))


def _adopt(api, pod):
    """Gives a pod that has no group the group of its owner, and returns that."""
    metadata = pod["metadata"]
    name = f"podgroup-{metadata.get('ownerReferences', [metadata])[0]['uid']}"
    api.patch("Pod", metadata["name"], {"metadata": {"annotations": {GROUP: name}}})
    queue = metadata.get("annotations", {}).get(QUEUE_NAME, "default")
    spec = {"minMember": 1, "minResources": {objects.GPU: str(_gpus(pod))}, "queue": queue}
    return objects.resource(SCHEDULING, "PodGroup", name, namespace=metadata["namespace"], spec=spec)


def _admit(api, groups, pods, total):
    """A group that falls below its minimum must be admitted again, behind those that are `Inqueue`."""
    bound = [pod for pod in pods if "nodeName" in pod["spec"]]
    live = [_group_of_pod(pod) for pod in bound if "deletionTimestamp" not in pod["metadata"]]
    asks = {name: int(group["spec"]["minResources"][objects.GPU]) for name, group in groups.items()}
    for name, group in groups.items():
        was = group["status"]["phase"]
        waiting = sum(asks[each] for each in groups if groups[each]["status"]["phase"] == "Inqueue")
        has_room = sum(map(_gpus, bound)) + waiting + asks[name] <= total * OVERCOMMIT
        if live.count(name) >= group["spec"]["minMember"]:
            phase = "Running"
        else:
            phase = "Inqueue" if was == "Inqueue" or (was == "Pending" and has_room) else "Pending"
        if phase != was:
            groups[name] = api.patch(POD_GROUP, name, {"status": {"phase": phase}})


def _report_untried(api, pods, total):
    """Volcano tries no node for a pod that the cluster's total cannot cover, and says so in other words."""
    live = [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]
    free = total - sum(_gpus(pod) for pod in live if "nodeName" in pod["spec"])
    for pod in live:
        verdict = condition(pod, "PodScheduled")
        if verdict.get("status") == "False" and (_gpus(pod) > free) != (verdict["message"] == UNTRIED):
            verdict["message"] = UNTRIED if _gpus(pod) > free else TRIED
            change = {"metadata": {"resourceVersion": pod["metadata"]["resourceVersion"]}}
            api.patch(
                "Pod", pod["metadata"]["name"], change | {"status": pod["status"]}, subresource="status"
            )


def _group_of_pod(pod):
    return pod["metadata"].get("annotations", {}).get(GROUP)


def _gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["requests"].get(objects.GPU, 0))
