"""ReplicaSets and StatefulSets, which replace an evicted pod at no cost but its start-up."""

from defrag.cluster.objects import Kind, Resource, Struct
from defrag.cluster.pods import Pod, Template
from defrag.cluster.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Controller, Replicas, Successor, generated

_POD_NAME = "statefulset.kubernetes.io/pod-name"


class ReplicasSpec(Struct):
    replicas: int = 1
    template: Template = Template()


class Deployment(Resource):
    """Read for its annotations."""

    KIND = Kind("apps", "Deployment", "deployments")


class ReplicaSet(Controller):
    KIND = Kind("apps", "ReplicaSet", "replicasets")

    spec: ReplicasSpec = ReplicasSpec()

    def wanted_pods(self) -> int:
        return self.spec.replicas

    def successor(self, pod: Pod, snapshot: Snapshot) -> Successor | Refusal:
        return Successor(self.spec.template)

    def replicas(self, pod: Pod) -> Replicas:
        """During a rollout, a Deployment's replicas are in several ReplicaSets."""
        owner = self.controller
        kind, name = (owner.kind, owner.name) if owner else (self.KIND.name, self.name)
        return Replicas(f"{kind} {self.namespace}/{name}", self.spec.replicas)

    def name_stem(self, pod: Pod) -> str:
        return generated(f"{self.name}-")


class StatefulSetSpec(ReplicasSpec):
    pod_management_policy: str = "OrderedReady"


class StatefulSet(Controller):
    KIND = Kind("apps", "StatefulSet", "statefulsets")

    spec: StatefulSetSpec = StatefulSetSpec()

    def wanted_pods(self) -> int:
        return self.spec.replicas

    def successor(self, pod: Pod, snapshot: Snapshot) -> Successor | Refusal:
        if self.spec.pod_management_policy == "OrderedReady":
            # It makes a pod only while all that come before it are Ready.
            for other in snapshot.pods_of(self.uid):
                earlier = (len(other.name), other.name) < (len(pod.name), pod.name)
                if earlier and (other.pending or other.status.condition("Ready").status == "False"):
                    return Refusal(Reason.NOT_REPLACED, f"{self.ref} waits for {other.name} to be Ready")
        return Successor(self.spec.template, {_POD_NAME: pod.name})

    def replicas(self, pod: Pod) -> Replicas:
        in_turn = self.spec.pod_management_policy == "OrderedReady"
        return Replicas(str(self.ref), self.spec.replicas, return_in_turn=in_turn)


ADAPTER = Adapter(kinds=(Deployment, ReplicaSet, StatefulSet))
