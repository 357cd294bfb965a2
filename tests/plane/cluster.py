"""One test's use of the control plane: what it creates, the `defrag` it runs, and cleaning up after both."""

import json
import os
import sys
from pathlib import Path

from tests.objects import NAMESPACE
from tests.plane import audit, binaries
from tests.plane.client import unless_absent
from tests.plane.control_plane import HOME
from tests.plane.kubelet import condition, is_ready
from tests.plane.process import Process
from tests.plane.waiting import wait_for

DEFRAG = Path(sys.executable).with_name("defrag")
DEFRAG_USER = f"system:serviceaccount:{HOME}:defrag"
NO_WAITING = ("--min-pending", "0s", "--min-age", "0s")
SWEPT = ("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "Pod")  # Owners first.
CLAIMS = ("ResourceClaim",) if binaries.MINOR >= 34 else ()


class Cluster:
    def __init__(self, plane, folder):
        self.plane, self.api, self.kubelet, self.kubectl = plane, plane.api, plane.kubelet, plane.kubectl
        self.processes = []
        self.folder = folder
        self._created = []
        self._audit_offset = audit.end_of(plane.audit_log)
        self.kubeconfig = self.kubeconfig_of("defrag", HOME)

    def create(self, *objects):
        """Creates objects that `clean` will remove, and returns them as stored."""
        self._created += objects
        return [self._create(obj) for obj in objects]

    def _create(self, obj):
        stored = self.api.create(obj)
        if obj["kind"] == "CustomResourceDefinition":
            wait_for(lambda: condition(self.api.get(*_address(obj)), "Established").get("status") == "True")
        return stored

    def lay_out(self, nodes, placed):
        """Builds a cluster from `(workload, [a node name for each pod])` pairs, and waits until all run.

        The pods are bound before any node exists, so the scheduler cannot choose otherwise, and their
        templates need nothing that would tie a replacement to a node.
        """
        self.create(*(workload for workload, _ in placed))
        for workload, homes in placed:
            app, namespace = workload["metadata"]["name"], workload["metadata"]["namespace"]
            for home in homes:
                pod, *_ = self.wait_until_refused(app, namespace=namespace)
                self.bind(pod["metadata"]["name"], home, namespace)
            self.wait_until_running(app, len(homes), namespace)
        self.create(*nodes)

    def bind(self, pod, node, namespace=NAMESPACE, **query):
        binding = {"metadata": {"name": pod}, "target": {"kind": "Node", "name": node}}
        self.api.post("Pod", pod, "binding", binding, namespace, **query)

    def evict(self, pod, namespace=NAMESPACE):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        self.api.post("Pod", pod, "eviction", eviction, namespace)

    def pods(self, app=None, namespace=NAMESPACE):
        """The pods labelled `app`, or all."""
        return self.api.list("Pod", namespace, labelSelector=f"app={app}" if app else "")

    def wait_until_running(self, app, count=1, namespace=NAMESPACE):
        return self._wait_for_pods(is_running, app, count, namespace)

    def wait_until_refused(self, app, count=1, namespace=NAMESPACE):
        """Waits until the scheduler has found no room for `count` pods of `app`."""
        return self._wait_for_pods(is_refused, app, count, namespace)

    def _wait_for_pods(self, test, app, count, namespace):
        def enough():
            found = [pod for pod in self.pods(app, namespace) if test(pod)]
            return found if len(found) >= count else None

        return wait_for(enough, f"{count} of {app}'s pods to pass {test.__name__}")

    def token_of(self, account, namespace=NAMESPACE):
        return self.api.post("ServiceAccount", account, "token", {"spec": {}}, namespace)["status"]["token"]

    def kubeconfig_of(self, account, namespace=NAMESPACE):
        return self.plane.kubeconfig(f"{namespace}-{account}", self.token_of(account, namespace))

    def start_defrag(self, command, *flags, kubeconfig=None):
        """Starts `defrag plan` or `defrag run` as the shipped service account, with no minimum ages."""
        access = ("--kubeconfig", kubeconfig or self.kubeconfig)
        return self.start(DEFRAG, command, *access, *NO_WAITING, *flags)

    def start(self, *command):
        env = {name: value for name, value in os.environ.items() if not name.startswith("DEFRAG_")}
        self.processes.append(Process(command, self.folder / f"process-{len(self.processes)}", env))
        return self.processes[-1]

    def defrag(self, command, *flags, status=0, kubeconfig=None):
        """Runs it to its end, and checks that it exits with `status`."""
        process = self.start_defrag(command, *flags, kubeconfig=kubeconfig)
        assert process.wait() == status, process.stderr
        assert "Traceback" not in process.stderr, process.stderr  # A crash exits 1 too.
        return process

    def plans(self, *flags):
        return json.loads(self.defrag("plan", "-o", "json", *flags).stdout)["plans"]

    def writes(self, user=DEFRAG_USER):
        """Every write that `user` has attempted during this test, in order."""
        writes = audit.read_writes(self.plane.audit_log, self._audit_offset)
        return [write for write in writes if write.user == user]

    def describe(self):
        return self.kubectl("get", "nodes,pods,migrationplans", "--all-namespaces", "-o", "wide")

    def clean(self):
        for process in self.processes:
            process.kill()
        self.kubelet.behave()
        self.api.delete("MigrationPlan")
        self.api.delete("Lease", "defrag", HOME)
        self.api.delete("ConfigMap", "defrag-state", HOME)
        namespaces = {NAMESPACE} | {obj["metadata"].get("namespace", NAMESPACE) for obj in self._created}
        for obj in reversed(self._created):
            if obj["kind"] != "Pod" or obj["metadata"]["namespace"] == HOME:
                self.api.delete(*_address(obj))
        wait_for(lambda: all(self._sweep(namespace) for namespace in namespaces - {HOME}), "pods to go")
        others = [_address(obj) for obj in self._created if obj["kind"] not in SWEPT]
        wait_for(lambda: not any(self.api.exists(*address) for address in others), f"{others} to go")
        for namespace in (NAMESPACE, "default"):
            self.api.delete("Event", namespace=namespace)

    def _sweep(self, namespace):
        """Deletes the namespace's workloads, and says whether there were none."""
        left = [kind for kind in (*SWEPT, *CLAIMS) if self.api.list(kind, namespace, limit=1)]
        if left == ["ResourceClaim"]:  # One that is allocated to nobody would keep its finalizer.
            for claim in self.api.list("ResourceClaim", namespace):
                with unless_absent():
                    name, change = claim["metadata"]["name"], {"metadata": {"finalizers": None}}
                    self.api.patch("ResourceClaim", name, change, namespace)
        for kind in left:
            self.api.delete(kind, namespace=namespace, gracePeriodSeconds=0)
        return not left


def _address(obj):
    return f"{obj['apiVersion']}/{obj['kind']}", obj["metadata"]["name"], obj["metadata"].get("namespace")


def is_running(pod):
    return is_ready(pod) and "deletionTimestamp" not in pod["metadata"]


def is_refused(pod):
    return "nodeName" not in pod["spec"] and condition(pod, "PodScheduled").get("status") == "False"
