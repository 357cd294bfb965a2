"""Builders of the objects that Kubeflow, JobSet and KubeRay make, for files and for a real API server."""

from tests import objects
from tests.objects import NAMESPACE, resource

TRAINING_KEYS = {
    "PyTorchJob": "pytorch",
    "TFJob": "tf",
    "XGBoostJob": "xgb",
    "PaddleJob": "paddle",
    "JAXJob": "jax",
    "MPIJob": "mpi",
}


def racks(**nodes):
    """`racks(a=["n1", "n2"])`: 8-GPU nodes labelled `rack: a`."""
    return [objects.node(name, labels={"rack": rack}) for rack, names in nodes.items() for name in names]


def repels_others(label, key):
    """The affinity that both exclusive-topology webhooks give a leader."""
    own = [{"key": label, "operator": "In", "values": [key]}]
    others = [{"key": label, "operator": "Exists"}, {"key": label, "operator": "NotIn", "values": [key]}]
    return {
        kind: {
            "requiredDuringSchedulingIgnoredDuringExecution": [
                {"topologyKey": "rack", "labelSelector": {"matchExpressions": expressions}}
            ]
        }
        for kind, expressions in (("podAffinity", own), ("podAntiAffinity", others))
    }


def role(replicas, gpus, **fields):
    return {"replicas": replicas, "template": objects.template(gpus), **fields}


def training_job(roles, kind="PyTorchJob", version="v1", **spec):
    spec[f"{TRAINING_KEYS[kind]}ReplicaSpecs"] = roles
    return resource(f"kubeflow.org/{version}", kind, "train", namespace=NAMESPACE, spec=spec)


def replica(job, role, index, gpus, node=None):
    labels = {
        "app": "train",
        "training.kubeflow.org/replica-type": role,
        "training.kubeflow.org/replica-index": str(index),
    }
    return objects.pod(f"train-{role}-{index}", gpus, node, owner=job, labels=labels)


def replicated_job(name, gpus, pods=1, replicas=1, **fields):
    labels = {"app": "train", "jobset.sigs.k8s.io/jobset-name": "train"}
    spec = objects.job(name, gpus, pods, indexed=True, labels=labels)["spec"]
    return {"name": name, "replicas": replicas, "template": {"spec": spec}, **fields}


def jobset(*roles, annotations=None, owner=None, **spec):
    options = {"namespace": NAMESPACE, "annotations": annotations, "owner": owner}
    spec["replicatedJobs"] = list(roles)
    return resource("jobset.x-k8s.io/v1alpha2", "JobSet", "train", spec=spec, **options)


def child_job(jobset, name, index=0):
    [spec] = (each["template"]["spec"] for each in jobset["spec"]["replicatedJobs"] if each["name"] == name)
    options = {"namespace": NAMESPACE, "owner": jobset, "annotations": jobset["metadata"].get("annotations")}
    return resource("batch/v1", "Job", f"train-{name}-{index}", spec=spec, **options)


def worker_group(name, replicas, gpus, **fields):
    return {"groupName": name, "replicas": replicas, "template": objects.template(gpus), **fields}


def ray_cluster(*groups, name="ray", owner=None, **spec):
    spec["workerGroupSpecs"] = list(groups)
    return resource("ray.io/v1", "RayCluster", name, namespace=NAMESPACE, owner=owner, spec=spec)


def ray_pod(cluster, name, gpus, node=None, group=None):
    """A worker of `group`, or else the head."""
    labels = {"ray.io/node-type": "worker" if group else "head", "ray.io/group": group or "headgroup"}
    return objects.pod(name, gpus, node, owner=cluster, labels={"app": "ray"} | labels)
