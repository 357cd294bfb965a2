"""Builders of JobSets and LeaderWorkerSets as users write them. Their pods are labelled `app: name`."""

from tests import objects
from tests.objects import NAMESPACE, resource
from tests.workloads.frameworks import repels_others

JOBSET, LWS = "jobset.x-k8s.io/v1alpha2/JobSet", "leaderworkerset.x-k8s.io/v1/LeaderWorkerSet"
RACK_PER_JOB = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
RACK_PER_GROUP = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}
IN_ORDER = {"startupPolicy": {"startupPolicyOrder": "InOrder"}}
JOB_KEY, PRIORITY = "jobset.sigs.k8s.io/job-key", "jobset.sigs.k8s.io/priority"


def role(name, gpus, pods=1, replicas=1, **options):
    """Losing one pod would fail its Job."""
    spec = {"parallelism": pods, "completions": pods, "backoffLimit": 0}
    spec["template"] = objects.template(gpus, **options)
    return {"name": name, "replicas": replicas, "template": {"spec": spec}}


def jobset(name, *roles, annotations=None, **spec):
    for each in roles:
        each["template"]["spec"]["template"]["metadata"]["labels"]["app"] = name
    spec["replicatedJobs"] = list(roles)
    return resource(*JOBSET.rsplit("/", 1), name, namespace=NAMESPACE, annotations=annotations, spec=spec)


def job_leader_affinity(key, priority=0):
    """JobSet's webhook keeps a leader away only from other Jobs of its own priority."""
    affinity = repels_others(JOB_KEY, key)
    [term] = affinity["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    rule = {"key": PRIORITY, "operator": "In", "values": [str(priority)]}
    term["labelSelector"]["matchExpressions"].append(rule)
    return affinity


def leader_worker_set(name, gpus, size, replicas=1, *, restart=None, annotations=None, **spec):
    group = {"size": size, "workerTemplate": objects.template(gpus, labels={"app": name})}
    group |= {"restartPolicy": restart} if restart else {}
    spec |= {"replicas": replicas, "leaderWorkerTemplate": group}
    return resource(*LWS.rsplit("/", 1), name, namespace=NAMESPACE, annotations=annotations, spec=spec)
