"""Keeps one replica of each workload Ready, whether or not it has a disruption budget."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from defrag.disruption import marks
from defrag.disruption.startup import is_recovering
from defrag.kube.pods import Pod
from defrag.kube.services import Service
from defrag.reasons import Reason, Refusal
from defrag.state.context import Context
from defrag.workloads.adapter import Controller, Replicas
from defrag.workloads.registry import replicas_of
from planner import Limit

_ABOUT_TO_GO = (Reason.NODE_NOT_READY, Reason.NODE_LEAVING)


class ReadyLimit(Limit):
    """It also holds from one plan to the next, since a plan does not wait for its last pods to be Ready."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Dip:
    """Stopping a replica takes this from its workload until the replacement is Ready."""

    percent: int = 0
    """It is the pod's share of the Ready replicas."""
    limits: tuple[Limit, ...] = ()

    @property
    def is_outage(self) -> bool:
        return self.percent == 100


class Availability:
    def __init__(self, context: Context) -> None:
        self._context, self._snapshot = context, context.snapshot

    def dip(self, pod: Pod, replicas: Replicas, *, replaced_first: bool = False) -> Dip | Refusal:
        live, ready = (each[replicas.name] for each in self._replicas)
        others_ready = len(ready) - ((replicas.group or pod.uid) in ready)
        is_alone = max(replicas.wanted, len(live)) <= 1
        is_last = not others_ready and (pod.ready or is_recovering(pod, self._snapshot.now))
        if (is_alone or is_last) and self._context.settings.protect_only_replicas:
            return Refusal(Reason.ONLY_REPLICA, f"no other replica of {replicas.name} is Ready")
        if replaced_first:
            return Dip()
        if is_last and not marks.accepts(pod, self._snapshot, marks.Concession.DOWNTIME):
            for why in self._needs_for(pod, replicas, is_alone):
                role = "the last Ready replica of" if pod.ready else "about to bring back"
                return Refusal(Reason.LAST_READY_REPLICA, f"it is {role} {replicas.name}, {why}")
        if is_alone or is_last:
            return Dip(100)
        if not pod.ready:
            return Dip()
        limit = ReadyLimit(f"spare Ready replicas of {replicas.name}", others_ready)
        return Dip(100 // (others_ready + 1), (limit,))

    def _needs_for(self, pod: Pod, replicas: Replicas, is_alone: bool) -> Iterator[str]:
        if not is_alone:
            yield "which has several"
        if replicas.serves:
            yield "which serves requests"
        for label in pod.labels.items():
            services = self._services.get((pod.namespace, label), ())
            yield from (f"and {service.ref} selects it" for service in services if service.selects(pod))

    def _will_stay_ready(self, pod: Pod) -> bool:
        closed = self._context.fit.left_out.get(pod.node)
        return pod.ready and not (closed and closed.reason in _ABOUT_TO_GO)

    @cached_property
    def _replicas(self) -> tuple[Mapping[str, Collection[str]], Mapping[str, Collection[str]]]:
        """These are the live replicas and the Ready ones, by `Replicas.name`."""
        snapshot, live, ready = self._snapshot, defaultdict[str, Counter[str]](Counter), defaultdict(set)
        for pod in snapshot.all(Pod):
            owner = snapshot.owner(pod)
            if pod.live and isinstance(owner, Controller) and (replicas := replicas_of(snapshot, pod, owner)):
                replica, ready_pods = replicas.group or pod.uid, live[replicas.name]
                ready_pods[replica] += self._will_stay_ready(pod)
                if ready_pods[replica] >= replicas.group_size:
                    ready[replicas.name].add(replica)
        return live, ready

    @cached_property
    def _services(self) -> Mapping[tuple[str, tuple[str, str]], Sequence[Service]]:
        """Each is filed under its namespace and one label that its pods must have."""
        index = defaultdict(list)
        for service in self._snapshot.all(Service):
            if service.spec.selector:
                index[service.namespace, max(service.spec.selector.items())].append(service)
        return index
