"""Builders of Kueue's objects, shaped as its manager writes them."""

from tests import objects
from tests.objects import GPU, NAMESPACE, resource

GROUP = "kueue.x-k8s.io"
V1BETA2 = f"{GROUP}/v1beta2"
BLOCK, RACK, HOSTNAME = "example.com/block", "example.com/rack", "kubernetes.io/hostname"
QUEUE = {f"{GROUP}/queue-name": "main"}
REQUIRED = f"{GROUP}/podset-required-topology"
NO_FIT = "couldn't assign flavors to pod set main: topology \"fabric\" doesn't allow to fit any of 1 pod(s)"
NO_QUOTA = f"couldn't assign flavors to pod set main: insufficient unused quota for {GPU} in flavor h100"


def node(name, rack="r1", block="b1", **options):
    return objects.node(name, labels={"pool": "gpu", BLOCK: block, RACK: rack}, **options)


def queues(gpus=100, version=V1BETA2, *, by_topology=True, **queue_spec):
    quotas = [
        {"name": name, "nominalQuota": n} for name, n in {"cpu": 999, "memory": "9Ti", GPU: gpus}.items()
    ]
    group = {"coveredResources": ["cpu", "memory", GPU], "flavors": [{"name": "h100", "resources": quotas}]}
    levels = [{"nodeLabel": label} for label in (BLOCK, RACK, HOSTNAME)]
    queue = {"namespaceSelector": {}, "resourceGroups": [group], **queue_spec}
    flavor = {"nodeLabels": {"pool": "gpu"}} | ({"topologyName": "fabric"} if by_topology else {})
    return [
        resource(version, "Topology", "fabric", spec={"levels": levels}),
        resource(version, "ResourceFlavor", "h100", spec=flavor),
        resource(version, "ClusterQueue", "research", spec=queue),
        resource(version, "LocalQueue", "main", namespace=NAMESPACE, spec={"clusterQueue": "research"}),
    ]


def job(name, gpus, pods=1, level=RACK):
    made = objects.job(
        name, gpus, pods, indexed=True, annotations={REQUIRED: level}, job_spec={"suspend": True}
    )
    made["metadata"]["labels"] = dict(QUEUE)
    return made


def deployment(name, gpus):
    made = objects.deployment(name, gpus)
    made["metadata"]["labels"] = dict(QUEUE)
    return made


def workload(owner, status, *, version=V1BETA2, topology=None, **spec):
    """The Workload of a Job or of a lone pod."""
    is_pod = owner["kind"] == "Pod"
    template = {"metadata": {}, "spec": owner["spec"]} if is_pod else owner["spec"]["template"]
    level = template["metadata"].get("annotations", {}).get(REQUIRED)
    request = topology or ({"required": level} if level else {})
    pod_set = {"name": "main", "count": owner["spec"].get("parallelism", 1), "template": template}
    spec = {"queueName": "main", "podSets": [pod_set | {"topologyRequest": request}], **spec}
    name = f"{owner['kind'].lower()}-{owner['metadata']['name']}"
    return resource(version, "Workload", name, namespace=NAMESPACE, owner=owner, spec=spec, status=status)


def refused(message):
    return {
        "conditions": [{"type": "QuotaReserved", "status": "False", "reason": "Pending", "message": message}]
    }


def admitted(homes, *, version=V1BETA2, level=HOSTNAME, conditions=("QuotaReserved", "Admitted")):
    """`homes` has the number of pods for each value of `level`."""
    if version == V1BETA2:
        values = [{"individual": {"prefix": next(iter(homes))[0], "roots": [name[1:] for name in homes]}}]
        counts = {"individual": list(homes.values())}
        places = {"slices": [{"domainCount": len(homes), "valuesPerLevel": values, "podCounts": counts}]}
    else:
        places = {"domains": [{"values": [name], "count": count} for name, count in homes.items()]}
    assignment = {
        "name": "main",
        "flavors": {GPU: "h100"},
        "topologyAssignment": {"levels": [level], **places},
    }
    return {
        "admission": {"clusterQueue": "research", "podSetAssignments": [assignment]},
        "conditions": [{"type": each, "status": "True"} for each in conditions],
    }
