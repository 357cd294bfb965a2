"""Predicts the pods of a Workload that Kueue has not admitted, and the topology that they need."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Confinement, QuotaLeft, capped
from defrag.workloads.kueue.objects import GROUP, POD_SET, ROLE_HASH, Flavor, PodSet, Topology, Workload
from defrag.workloads.kueue.queues import Queues


@dataclass(frozen=True)
class PodSetNeeds:
    pods: tuple[Pod, ...]
    confinements: tuple[Confinement, ...] = ()
    hold: Refusal | None = None
    quotas_left: tuple[QuotaLeft, ...] = ()


class PodSets:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, self._queues = snapshot, Queues(snapshot)
        self._domains: dict[object, Mapping[str, str]] = {}

    def needs(self, workload: Workload, name: str, gated: Sequence[Pod]) -> PodSetNeeds:
        by_set = [(each, _pods(workload, each, name, gated)) for each in workload.spec.pod_sets]
        pods = tuple(pod for _, made in by_set for pod in made)
        if hold := self._queues.refuse_waiting(workload):
            return PodSetNeeds(pods, hold=hold)
        made_by_pods = (gated and not workload.controller) or any(
            owner.kind == "Pod" for owner in workload.metadata.owner_references
        )
        if made_by_pods and len(gated) < len(pods):
            return PodSetNeeds(
                pods, hold=Refusal(Reason.MISSING_MEMBERS, f"only {len(gated)} of its {len(pods)} pods exist")
            )
        admitted: list[Pod] = []
        confinements: list[Confinement] = []
        charged: dict[str, tuple[QuotaLeft, list[Pod]]] = {}
        for group in _groups(by_set):
            members = [pod for _, made in group for pod in made]
            by_topology = any(each.topology_request.is_made for each, _ in group)
            # Kueue does not look at a waiting Workload again when others use up the quota.
            choices = [
                (flavor, quota)
                for flavor, quota in self._queues.flavors(workload, members, by_topology)
                if quota.covers([*charged.get(quota.name, (quota, []))[1], *members])
            ]
            if not choices and self._queues.cluster_queue(workload):
                return PodSetNeeds(
                    pods, hold=Refusal(Reason.QUOTA, "no flavor of its queue has the quota for it now")
                )
            tolerations = choices[0][0].spec.tolerations if choices else ()
            if choices:
                quota = choices[0][1]
                charged.setdefault(quota.name, (quota, []))[1].extend(members)
            admitted += (pod.with_spec(tolerations=(*pod.spec.tolerations, *tolerations)) for pod in members)
            confinements += self._confinements(
                group, [f for f, _ in choices if f.spec.tolerations == tolerations]
            )
        whole = tuple(quota for quota, paying in charged.values() if len(paying) == len(pods))
        return PodSetNeeds(tuple(admitted), tuple(confinements), quotas_left=whole)

    def confinements_of_running(self, workload: Workload) -> Iterator[Confinement]:
        """These cover its present pods. Slices are taken to need one domain together, which is stricter."""
        flavors = list(filter(None, (self._snapshot.get(Flavor, name) for name in sorted(workload.flavors))))
        for group in _groups([(each, [Pod()]) for each in workload.spec.pod_sets]):
            requests = [each.topology_request for each, _ in group]
            levels = {requests[0].required, *(s.topology for each in requests for s in each.slices())}
            for level in sorted(levels):
                domain_of = self._confine([], flavors, level).domain_of
                yield Confinement(domain_of, _in_pod_sets({each.name for each, _ in group}))

    def _confinements(
        self, group: Sequence[tuple[PodSet, list[Pod]]], flavors: list[Flavor]
    ) -> Iterator[Confinement]:
        level = group[0][0].topology_request.required
        if level or flavors:
            yield self._confine([pod for _, made in group for pod in made], flavors, level)
        for pod_set, made in group:
            for slicing in pod_set.topology_request.slices():
                for start in range(0, len(made), size := max(slicing.size, 1)):
                    yield self._confine(made[start : start + size], flavors, slicing.topology)

    def _confine(self, pods: Sequence[Pod], flavors: list[Flavor], level: str) -> Confinement:
        key, uids = (level, *(flavor.name for flavor in flavors)), {pod.uid for pod in pods}
        if key not in self._domains:
            self._domains[key] = dict(self._find_domains(flavors, level))
        return Confinement(self._domains[key], lambda pod: pod.uid in uids)

    def _find_domains(self, flavors: list[Flavor], level: str) -> Iterator[tuple[str, str]]:
        """A domain is a flavor and all levels down to this one, since rack names repeat across blocks."""
        for flavor in reversed(flavors or [Flavor()]):
            topology = self._snapshot.get(Topology, flavor.spec.topology_name)
            levels = topology.spec.labels if topology else [level] if level else []
            if level and level not in levels:
                continue
            wider = levels[: levels.index(level) + 1] if level else []
            for node in self._snapshot.all(Node):
                labels = node.metadata.labels
                if flavor.spec.node_labels.items() <= labels.items() and all(key in labels for key in levels):
                    yield node.name, "/".join((flavor.name, *(labels[key] for key in wider)))


def _pods(workload: Workload, pod_set: PodSet, name: str, gated: Sequence[Pod]) -> list[Pod]:
    """Returns the pods as Kueue will release them, and under partial admission the fewest that it accepts."""
    count = min(pod_set.count - workload.finished_pods(pod_set.name), pod_set.min_count or pod_set.count)
    alone = len(workload.spec.pod_sets) == 1
    real = [pod.name for pod in gated if alone or pod.metadata.annotations.get(ROLE_HASH) == pod_set.name]
    stem = name if alone else f"{name}-{pod_set.name}"
    names = [*real, *(f"{stem}-{index}" for index in range(len(real), capped(count)))][:count]
    return [_ungated(pod_set.template.pod(workload.namespace, each)) for each in names]


def _in_pod_sets(names: Collection[str]) -> Callable[[Pod], bool]:
    return lambda pod: (name := pod.labels.get(POD_SET)) is None or name in names


def _ungated(pod: Pod) -> Pod:
    gates = pod.spec.scheduling_gates
    return pod.with_spec(scheduling_gates=tuple(each for each in gates if not each.name.startswith(GROUP)))


def _groups(by_set: Sequence[tuple[PodSet, list[Pod]]]) -> list[list[tuple[PodSet, list[Pod]]]]:
    """Pod sets of one group share a flavor and a domain."""
    groups: dict[tuple[str, str], list[tuple[PodSet, list[Pod]]]] = {}
    for pod_set, pods in by_set:
        shared = pod_set.topology_request.pod_set_group_name
        groups.setdefault((shared, "" if shared else pod_set.name), []).append((pod_set, pods))
    return [group for group in groups.values() if any(pods for _, pods in group)]
