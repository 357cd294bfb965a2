"""Runs KubeRay and Kubeflow's training operator: each is real if the environment names it, else a stand-in.

The variables are KUBERAY_MANIFESTS with KUBERAY_OPERATOR, and TRAINING_MANIFESTS with TRAINING_OPERATOR.
Ray's autoscaler lives in the head pod, so it is always played.
"""

import os
from contextlib import contextmanager
from pathlib import Path

from tests import objects
from tests.e2e.crds import crd
from tests.plane import release
from tests.plane.kubelet import condition, is_ready
from tests.plane.playing import keep_exactly, playing, pods_of
from tests.workloads import frameworks

RAY, PYTORCH, TF = "ray.io/v1/RayCluster", "kubeflow.org/v1/PyTorchJob", "kubeflow.org/v1/TFJob"
CONTAINERS = {"PyTorchJob": "pytorch", "TFJob": "tensorflow"}
RAY_WEBHOOK_PORT = 9443
MOUNTED_CERTIFICATE = Path("/tmp/k8s-webhook-server/serving-certs/tls.crt")
"""The training operator starts once this file exists. It reads the one under its TMPDIR."""


def ray_cluster(replicas, gpus, name="ray", minimum=0, **spec):
    """It has one group of workers. All of its pods are labelled `app: name`."""
    group = {"groupName": "gpu", "replicas": replicas, "minReplicas": minimum, "maxReplicas": 10}
    group["template"] = objects.template(gpus, labels={"app": name})
    head = {"template": objects.template(0, labels={"app": name})}
    return frameworks.ray_cluster(group, name=name, headGroupSpec=head, **spec)


def training_job(name, roles, kind="PyTorchJob", restart_policy="OnFailure", **spec):
    """`roles` has the replicas and the GPUs of each, as in `{"Worker": (4, 2)}`."""
    specs = {}
    for role, (replicas, gpus) in roles.items():
        template = objects.template(gpus, labels={"app": name})
        template["spec"]["containers"][0]["name"] = CONTAINERS[kind]
        specs[role] = {"replicas": replicas, "restartPolicy": restart_policy, "template": template}
    job = frameworks.training_job(specs, kind, **spec)
    job["metadata"]["name"] = name
    return job


def has_ended(job):
    return any(_holds(job, name) for name in ("Succeeded", "Failed"))


def _holds(obj, name):
    return "status" in obj and condition(obj, name).get("status") == "True"


def _note(api, kind, obj, name):
    status = {"conditions": [{"type": name, "status": "True"}]}
    api.patch(kind, obj["metadata"]["name"], {"status": status})


def _pod(owner, template, labels, **name):
    labels = {"app": owner["metadata"]["name"]} | template["metadata"]["labels"] | labels
    metadata = {"namespace": objects.NAMESPACE, "ownerReferences": [objects.reference(owner)], **name}
    metadata = template["metadata"] | metadata | {"labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@contextmanager
def _installed(cluster, variable, group, **options):
    """The garbage collector may not learn of a CRD in time to remove what its objects own."""
    with release.installed(cluster.plane, cluster.folder, variable, **options) as installed:
        yield installed
    for kind in ("Service", "HorizontalPodAutoscaler", "RoleBinding", "Role", "ServiceAccount"):
        for metadata in (each["metadata"] for each in cluster.api.list(kind)):
            if any(owner["apiVersion"] == group for owner in metadata.get("ownerReferences", ())):
                cluster.api.delete(kind, metadata["name"])


@contextmanager
def kuberay(cluster, demand=0):
    """The autoscaler, in a cluster that has one, always has work for `demand` workers."""

    def autoscale():
        for ray in cluster.api.list(RAY):
            _autoscale(cluster.api, ray, demand)

    operator = _real_kuberay if "KUBERAY_MANIFESTS" in os.environ else _played_kuberay
    with operator(cluster), playing(autoscale):
        yield


def _autoscale(api, ray, demand):
    [group] = ray["spec"]["workerGroupSpecs"]
    target = min(demand, group["maxReplicas"])
    wants_more = ray["spec"].get("enableInTreeAutoscaling") and group["replicas"] < target
    if wants_more and not _named(group, pods_of(api, ray)):
        change = {"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": target}
        api.patch(RAY, ray["metadata"]["name"], [change])


def _named(group, pods):
    return pods.keys() & set(group.get("scaleStrategy", {}).get("workersToDelete", ()))


@contextmanager
def _real_kuberay(cluster):
    ports = {"kuberay-webhook-service": RAY_WEBHOOK_PORT}
    with _installed(cluster, "KUBERAY_MANIFESTS", "ray.io/v1", ports=ports) as installed:
        flags = ("--metrics-addr=0", "--health-probe-bind-address=0", "--enable-leader-election=false")
        installed.start("KUBERAY_OPERATOR", "kuberay-operator", *flags, ENABLE_WEBHOOKS="true")
        installed.wait_until_admitted(ray_cluster(1, 1))
        yield


@contextmanager
def _played_kuberay(cluster):
    cluster.create(crd("ray.io/v1", "RayCluster", "rayclusters"))

    def reconcile():
        for ray in cluster.api.list(RAY):
            _reconcile_ray(cluster.api, ray)

    with playing(reconcile):
        yield


def _reconcile_ray(api, ray):
    name, spec, pods = ray["metadata"]["name"], ray["spec"], pods_of(api, ray)
    [group] = spec["workerGroupSpecs"]
    heads = {key for key, pod in pods.items() if pod["metadata"]["labels"]["ray.io/node-type"] == "head"}
    if not heads:
        labels = {"ray.io/node-type": "head", "ray.io/group": "headgroup"}
        api.create(_pod(ray, spec["headGroupSpec"]["template"], labels, generateName=f"{name}-head-"))
    # A terminating worker still counts, unless it is named.
    named = _named(group, pods)
    workers = sorted(pods.keys() - named - heads)
    wanted = min(max(group["replicas"], group["minReplicas"]), group["maxReplicas"])
    # The operator leaves the choice to the autoscaler if there is one. Otherwise any surplus worker goes.
    for each in (*named, *([] if spec.get("enableInTreeAutoscaling") else workers[wanted:])):
        api.delete("Pod", each)
    for _ in range(len(workers), wanted):
        labels = {"ray.io/node-type": "worker", "ray.io/group": "gpu"}
        api.create(_pod(ray, group["template"], labels, generateName=f"{name}-gpu-worker-"))
    if pods and all(map(is_ready, pods.values())) and not _holds(ray, "RayClusterProvisioned"):
        _note(api, RAY, ray, "RayClusterProvisioned")


@contextmanager
def training_operator(cluster):
    with (_real_training if "TRAINING_MANIFESTS" in os.environ else _played_training)(cluster):
        yield


@contextmanager
def _real_training(cluster):
    name = "training-operator"
    with _installed(cluster, "TRAINING_MANIFESTS", "kubeflow.org/v1") as installed:
        flags = ("--metrics-bind-address=0", "--health-probe-bind-address=0")
        installed.start("TRAINING_OPERATOR", name, *flags, f"--webhook-server-port={installed.ports[name]}")
        installed.mount(f"{name}-webhook-cert")
        MOUNTED_CERTIFICATE.parent.mkdir(parents=True, exist_ok=True)
        MOUNTED_CERTIFICATE.touch()
        for kind in CONTAINERS:
            installed.wait_until_admitted(training_job("probe", {"Worker": (1, 1)}, kind))
        yield


@contextmanager
def _played_training(cluster):
    cluster.create(*(crd("kubeflow.org/v1", kind, f"{kind.lower()}s") for kind in CONTAINERS))

    def reconcile():
        for kind in (PYTORCH, TF):
            for job in cluster.api.list(kind):
                if not has_ended(job):
                    _reconcile_training(cluster.api, kind, job)

    with playing(reconcile):
        yield


def _reconcile_training(api, kind, job):
    roles = job["spec"][f"{frameworks.TRAINING_KEYS[job['kind']]}ReplicaSpecs"]
    if job["spec"].get("runPolicy", {}).get("suspend"):
        keep_exactly(api, job, ())
    elif end := _end_of(job, roles, pods_of(api, job).values()):
        _note(api, kind, job, end)
    else:
        keep_exactly(api, job, _replicas(job, roles))


def _end_of(job, roles, pods):
    """The operator takes any terminating pod for a failed one, even if it deleted that pod itself."""
    for pod in pods:
        role = pod["metadata"]["labels"]["training.kubeflow.org/replica-type"].title()
        if pod["status"]["phase"] == "Succeeded":
            return "Succeeded"
        stopping = pod["status"]["phase"] == "Running" and "deletionTimestamp" in pod["metadata"]
        if stopping and (job["kind"] == "TFJob" or roles[role].get("restartPolicy") == "Never"):
            return "Failed"
    return None


def _replicas(job, roles):
    name = job["metadata"]["name"]
    for role, spec in roles.items():
        for index in range(spec["replicas"]):
            values = {"job-name": name, "replica-type": role.lower(), "replica-index": str(index)}
            labels = {f"training.kubeflow.org/{key}": value for key, value in values.items()}
            yield _pod(job, spec["template"], labels, name=f"{name}-{role.lower()}-{index}")
