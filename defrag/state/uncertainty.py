"""Works out which pods the unreadable objects make uncertain. `Fit` leaves out their nodes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from defrag.kube.codec import encode
from defrag.kube.dra import DeviceClass, DeviceTaintRule, ResourceClaim, ResourceClaimTemplate
from defrag.kube.nodes import Node
from defrag.kube.objects import Metadata, Ref, Resource
from defrag.kube.pods import Pod
from defrag.kube.policies import Namespace, PriorityClass, Quota
from defrag.kube.snapshot import Snapshot
from defrag.kube.storage import Claim, PersistentVolume
from defrag.kube.unreadable import Unreadable
from defrag.reasons import Refusal
from defrag.scheduling.dra.claims import Claims
from defrag.workloads.adapter import Gang
from defrag.workloads.elastic_quotas import ElasticQuota
from defrag.workloads.reservations import SCHEDULER

_Name = tuple[str, str, str]
"""It holds a kind, a namespace and a name."""

_INDEPENDENT = ("ReplicaSet", "DaemonSet", "Node")
"""Nothing that we do to one pod of such an owner reaches the others."""
_JOINED_BY_NAME = ("PodGroup", "Workload", "ProvisioningRequest")
"""A pod joins one of these by giving its name in a label or an annotation."""
_QUEUEING = ("LocalQueue", "ClusterQueue", "Cohort", "ResourceFlavor", "Topology", "Queue", "HyperNode")
_ANY = "*"
"""This name stands for every object of its kind."""


class Uncertainty:
    def __init__(self, snapshot: Snapshot, gang_of: Mapping[str, Gang]) -> None:
        self._snapshot, self._gang_of, self._claims = snapshot, gang_of, Claims(snapshot)
        self._doubted: dict[_Name, Refusal] = {}
        self._covering: dict[str, list[Unreadable]] = defaultdict(list)
        for odd in snapshot.unreadable:
            for name in self._reach(odd):
                self._doubted.setdefault(name, odd.refusal)
            self._doubted.setdefault((odd.ref.kind, "", _ANY), odd.refusal)
            if odd.selector or odd.is_a(Quota):
                self._covering[odd.namespace].append(odd)

    def refuse_victim(self, pod: Pod) -> Refusal | None:
        """An unreadable budget, Service or quota also keeps the pods that it may cover."""
        for odd in self._covering.get(pod.namespace, ()):
            if not odd.selector or odd.selector.matches(pod.labels):
                return odd.refusal
        return self.refuse_pod(pod)

    def refuse_pod(self, pod: Pod) -> Refusal | None:
        """Refuses a pod, running or waiting, that depends on an unreadable object."""
        return self._first(self._needs(pod)) if self._doubted else None

    def refuse_gang(self, gang: Gang) -> Refusal | None:
        return self._first(self._of_gang(gang)) if self._doubted else None

    def _first(self, names: Iterator[_Name]) -> Refusal | None:
        return next(filter(None, map(self._doubted.get, names)), None)

    def _reach(self, odd: Unreadable) -> Iterator[_Name]:
        """Yields the object, those that depend on it, and the owners of which they are a part."""
        for each in (odd, *_dependents(odd, self._snapshot)):
            yield _name(each.ref, each.namespace)
            if not odd.is_a(Pod):
                if each.ref.kind in _JOINED_BY_NAME:
                    yield from (_name(owner, each.namespace) for owner in each.metadata.owner_references)
            elif (owner := odd.controller) and owner.kind not in _INDEPENDENT:
                # Restarting, shrinking or suspending its job would stop this pod too.
                yield from self._lineage(odd, leaving_out="CronJob")

    def _needs(self, pod: Pod) -> Iterator[_Name]:
        yield from self._lineage(pod)
        yield Node.KIND.name, "", pod.node
        yield Namespace.KIND.name, "", pod.namespace
        yield PriorityClass.KIND.name, "", pod.spec.priority_class_name
        for name in pod.claims():
            yield Claim.KIND.name, pod.namespace, name
            if claim := self._snapshot.get(Claim, name, pod.namespace):
                yield PersistentVolume.KIND.name, "", claim.spec.volume_name
        yield from self._devices(pod)
        if pod.spec.scheduler_name == SCHEDULER:
            yield ElasticQuota.KIND.name, "", _ANY
        for value in (*pod.labels.values(), *pod.metadata.annotations.values()):
            yield from ((kind, pod.namespace, value) for kind in _JOINED_BY_NAME)
        if gang := self._gang_of.get(pod.uid):
            yield from self._of_gang(gang)

    def _devices(self, pod: Pod) -> Iterator[_Name]:
        """Any rule may taint the pod's devices, and any class may be the one that serves a plain request."""
        made = (*pod.status.resource_claim_statuses, pod.status.extended_resource_claim_status)
        for each in filter(None, (*pod.spec.resource_claims, *made)):
            yield ResourceClaim.KIND.name, pod.namespace, each.resource_claim_name
        for entry in pod.spec.resource_claims:
            yield ResourceClaimTemplate.KIND.name, pod.namespace, entry.resource_claim_template_name
        for found in self._claims.of(pod):
            if not isinstance(found, Refusal):
                spec = found.spec if isinstance(found, ResourceClaim) else found.spec.spec
                wishes = (wish for request in spec.devices.requests for wish in request.alternatives)
                yield from ((DeviceClass.KIND.name, "", wish.device_class_name) for wish in wishes)
        if pod.spec.devices is not None:
            yield DeviceTaintRule.KIND.name, "", _ANY
            if not pod.spec.resource_claims:
                yield DeviceClass.KIND.name, "", _ANY

    def _of_gang(self, gang: Gang) -> Iterator[_Name]:
        yield _name(gang.ref, gang.ref.namespace)
        if job := self._snapshot.find(gang.ref):
            yield from self._lineage(job)

    def _lineage(self, resource: Resource, leaving_out: str = "") -> Iterator[_Name]:
        """The last owner is named even if it is not in the snapshot."""
        owners = (each.controller for each in self._snapshot.lineage(resource))
        for ref in (resource.ref, *owners):
            if ref and ref.kind != leaving_out:
                yield _name(ref, resource.namespace)


def _name(ref: Ref, namespace: str) -> _Name:
    return ref.kind, namespace, ref.name


def _dependents(odd: Unreadable, snapshot: Snapshot) -> Iterator[Resource]:
    """Yields the objects of a queue's framework that name it or its cohort, directly or through others.

    A name counts in whichever field it is, which errs towards leaving pods alone.
    """
    if odd.ref.kind not in _QUEUEING:
        return
    kinds = [kind for kind in snapshot.objects if kind.KIND.group == odd.ref.group]
    others = [
        (each, encode(replace(each, metadata=Metadata()))) for kind in kinds for each in snapshot.all(kind)
    ]
    names = [(odd.namespace, odd.name), *([("", odd.parent)] if odd.parent else [])]
    for namespace, name in names:
        quoted, rest = encode(name), []
        for each, text in others:
            if quoted in text and namespace in ("", each.namespace):
                yield each
                if each.KIND.name in _QUEUEING:
                    names.append((each.namespace, each.name))
            else:
                rest.append((each, text))
        others = rest
