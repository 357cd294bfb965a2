"""Running jobs that can shrink or be suspended, with their pods."""

from defrag import keys
from tests import objects
from tests.offline import changed
from tests.workloads import frameworks

ELASTIC, RESTART = {keys.ELASTIC: "true"}, {keys.MOVE: "restart"}
ALLOW = {keys.MOVE: "allow"}


def marked(item, annotations):
    return changed(item, metadata={"annotations": item["metadata"]["annotations"] | annotations})


def ray(homes, gpus=2, minimum=0, name="ray", marks=ELASTIC, **spec):
    group = frameworks.worker_group("gpu", len(homes), gpus, minReplicas=minimum, maxReplicas=10)
    cluster = marked(frameworks.ray_cluster(group, name=name, **spec), marks)
    workers = (frameworks.ray_pod(cluster, f"{name}-{i}", gpus, node, "gpu") for i, node in enumerate(homes))
    return [cluster, frameworks.ray_pod(cluster, f"{name}-head", 0, next(filter(None, homes))), *workers]


def pytorch(homes, gpus=2, minimum=1):
    policy = {"minReplicas": minimum, "maxReplicas": len(homes)}
    job = frameworks.training_job({"Worker": frameworks.role(len(homes), gpus)}, elasticPolicy=policy)
    job = marked(job, ELASTIC)
    return [job, *(frameworks.replica(job, "worker", i, gpus, node) for i, node in enumerate(homes))]


def indexed(name, homes, gpus, marks=RESTART, created=objects.LONG_AGO, **options):
    job = marked(objects.job(name, gpus, len(homes), indexed=True, **options), marks)
    job["metadata"]["creationTimestamp"] = created
    pods = [objects.pod_of(job, f"{name}-{index}", node) for index, node in enumerate(homes)]
    for index, pod in enumerate(pods):
        for section in ("labels", "annotations"):
            pod["metadata"][section]["batch.kubernetes.io/job-completion-index"] = str(index)
    return [job, *pods]
