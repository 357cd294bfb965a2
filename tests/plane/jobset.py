"""Runs JobSet: the real manager if JOBSET_MANAGER and JOBSET_MANIFESTS are set, and otherwise a stand-in.

The stand-in makes, suspends and resumes the Jobs, and has the pod webhook. It has no failure policy.
"""

import copy
import os
from contextlib import contextmanager
from functools import partial

from tests import objects
from tests.e2e.crds import crd
from tests.plane.playing import playing
from tests.plane.sets import domain_of, owned_by, real_manager
from tests.plane.webhook import Denied, pod_webhook
from tests.workloads import sets
from tests.workloads.sets import JOB_KEY, JOBSET, PRIORITY

_NAME, _INDEX = "jobset.sigs.k8s.io/jobset-name", "batch.kubernetes.io/job-completion-index"
[_EXCLUSIVE] = sets.RACK_PER_JOB


@contextmanager
def running(cluster, folder):
    if "JOBSET_MANAGER" in os.environ:
        with real_manager(cluster, folder, "jobset", sets.jobset("probe", sets.role("work", 1))):
            yield
        return
    cluster.create(crd(*JOBSET.rsplit("/", 1), "jobsets"))
    with pod_webhook(cluster, _NAME, partial(_admit, cluster.api)), playing(partial(_reconcile, cluster.api)):
        yield


def _reconcile(api):
    for jobset in api.list(JOBSET):
        spec, made = jobset["spec"], owned_by(api, "Job", jobset)
        suspend, in_order = spec.get("suspend", False), sets.IN_ORDER.items() <= spec.items()
        for role in spec["replicatedJobs"]:
            wanted = [_job(jobset, role, index, suspend) for index in range(role["replicas"])]
            jobs = [made.get(job["metadata"]["name"]) or api.create(job) for job in wanted]
            for job in (job for job in jobs if job["spec"]["suspend"] != suspend):
                api.patch("Job", job["metadata"]["name"], {"spec": {"suspend": suspend}})
            if in_order and not suspend and not all(map(_is_ready, jobs)):
                break


def _is_ready(job):
    return job["status"].get("ready", 0) >= job["spec"]["parallelism"]


def _job(jobset, role, index, suspend):
    owner, spec = jobset["metadata"], copy.deepcopy(role["template"]["spec"])
    name = f"{owner['name']}-{role['name']}-{index}"
    exclusive = {key: value for key, value in owner.get("annotations", {}).items() if key == _EXCLUSIVE}
    spec["template"]["metadata"]["labels"] |= {_NAME: owner["name"], JOB_KEY: name}
    spec["template"]["metadata"]["annotations"] |= exclusive
    spec["template"]["spec"].setdefault("restartPolicy", "OnFailure")
    spec |= {"completionMode": "Indexed", "suspend": suspend}
    options = {"namespace": owner["namespace"], "owner": jobset, "annotations": exclusive}
    return objects.resource("batch/v1", "Job", name, spec=spec, **options)


def _admit(api, pod):
    """A Job's first pod claims a domain. The others are refused until it has a node, and then follow it."""
    labels, annotations, spec = pod["metadata"]["labels"], pod["metadata"]["annotations"], pod["spec"]
    labels[PRIORITY] = str(spec["priority"])
    if not (topology := annotations.get(_EXCLUSIVE)):
        return
    if annotations[_INDEX] == "0":
        spec["affinity"] = sets.job_leader_affinity(labels[JOB_KEY], spec["priority"])
        return
    found = api.list("Pod", labelSelector=f"{JOB_KEY}={labels[JOB_KEY]},{_INDEX}=0")
    leaders = [each for each in found if "deletionTimestamp" not in each["metadata"]]
    if len(leaders) != 1 or "nodeName" not in leaders[0]["spec"]:
        raise Denied("its leader has no node")
    spec["nodeSelector"] = spec.get("nodeSelector", {}) | domain_of(api, leaders[0], topology)
