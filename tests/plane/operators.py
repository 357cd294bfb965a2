"""Plays KubeRay with Ray's autoscaler, and Kubeflow's training operator, as far as size and suspension go."""

import secrets
from contextlib import contextmanager

from tests import objects
from tests.e2e.crds import crd
from tests.objects import GPU
from tests.plane.playing import keep_exactly, playing, pods_of
from tests.workloads import frameworks

RAY, PYTORCH = "ray.io/v1/RayCluster", "kubeflow.org/v1/PyTorchJob"


@contextmanager
def kuberay(cluster, demand=0):
    """The autoscaler, in a cluster that has one, always has work for `demand` workers."""
    cluster.create(crd("ray.io/v1", "RayCluster", "rayclusters"))

    def reconcile():
        for ray in cluster.api.list(RAY):
            _reconcile_ray(cluster.api, ray, demand)

    with playing(reconcile):
        yield


def _reconcile_ray(api, ray, demand):
    name, [group] = ray["metadata"]["name"], ray["spec"]["workerGroupSpecs"]
    pods, autoscaled = pods_of(api, ray), ray["spec"].get("enableInTreeAutoscaling")
    if not pods.pop(f"{name}-head", None):
        api.create(frameworks.ray_pod(ray, f"{name}-head", 0))
    named = pods.keys() & set(group.get("scaleStrategy", {}).get("workersToDelete", ()))
    workers = sorted(pods.keys() - named)
    wanted = min(max(group["replicas"], group["minReplicas"]), group["maxReplicas"])
    # The operator leaves the choice to the autoscaler if there is one. Otherwise any surplus worker goes.
    for each in (*named, *([] if autoscaled else workers[wanted:])):
        api.delete("Pod", each)
    for _ in range(len(workers), wanted):
        api.create(frameworks.ray_pod(ray, f"{name}-{secrets.token_hex(3)}", _gpus(group), group="gpu"))
    target = min(demand, group["maxReplicas"])
    if autoscaled and not named and group["replicas"] < target:
        change = {"op": "replace", "path": "/spec/workerGroupSpecs/0/replicas", "value": target}
        api.patch(RAY, name, [change])


@contextmanager
def training_operator(cluster):
    cluster.create(crd("kubeflow.org/v1", "PyTorchJob", "pytorchjobs"))

    def reconcile():
        for job in cluster.api.list(PYTORCH):
            suspended = job["spec"].get("runPolicy", {}).get("suspend")
            keep_exactly(cluster.api, job, () if suspended else _replicas(job))

    with playing(reconcile):
        yield


def _replicas(job):
    name = job["metadata"]["name"]
    for role, spec in job["spec"]["pytorchReplicaSpecs"].items():
        for index in range(spec["replicas"]):
            labels = frameworks.replica(job, role.lower(), index, 0)["metadata"]["labels"] | {"app": name}
            yield objects.pod(f"{name}-{role.lower()}-{index}", _gpus(spec), owner=job, labels=labels)


def _gpus(group):
    return int(group["template"]["spec"]["containers"][0]["resources"]["limits"].get(GPU, 0))
