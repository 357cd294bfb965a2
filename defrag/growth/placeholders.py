"""A pod of the lowest priority for each slot of headroom: pending, it brings a node; bound, it keeps one."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from defrag import keys
from defrag.cluster.codec import encode
from defrag.cluster.nodes import Node
from defrag.cluster.pods import Pod
from defrag.cluster.storage import Claim
from defrag.growth.store import Create, Delete, Write
from defrag.policy import diagnosis, shortage
from defrag.policy.headroom import slots_of
from defrag.policy.problem import Question
from defrag.policy.scale_ups import digest
from defrag.policy.situation import Situation, keep_promises
from defrag.policy.waiting import Waiting, find_waiting
from defrag.scheduling.occupancy import Occupancy

_SECONDS = 2.0

_Claim = tuple[Waiting, Collection[str]]
"""A gang that has room without the placeholders, and the nodes on which they are in its way."""


def reconcile(existing: Sequence[Pod], situation: Situation, *, may_create: bool) -> Iterator[Write]:
    wanted, kept = _wanted(situation), list[Pod]()
    for pod in existing:
        node = situation.snapshot.get(Node, pod.node)
        if pod.name not in wanted:
            yield Delete(pod, "the settings no longer ask for it")
        elif pod.finished or (node and node.spec.unschedulable):
            yield Delete(pod, "it holds no room that could be used")
        else:
            kept.append(pod)
            del wanted[pod.name]
    claims = dict([*_claims(kept, situation), *_volcanos_claims(kept, situation)]) if kept or wanted else {}
    if blocked := [waiting for waiting, nodes in claims.items() if nodes]:
        nodes = {node for waiting in blocked for node in claims[waiting]}
        yield from make_way(kept, nodes, f"{blocked[0].gang.ref} waits for its room")
    # None is made while a gang is about to start, or it could take the room first.
    if may_create and not claims:
        yield from wanted.values()


def make_way(existing: Sequence[Pod], nodes: Collection[str], why: str) -> list[Delete]:
    """The pending ones too, and first, or they would take the place of the others."""
    in_the_way = (pod for pod in existing if not pod.node or pod.node in nodes)
    return [Delete(pod, why) for pod in sorted(in_the_way, key=lambda pod: pod.node)]


def _wanted(situation: Situation) -> dict[str, Create]:
    """The largest first, so that a small one does not take the only empty node."""
    settings, wanted = situation.settings, {}
    for pool in sorted(settings.headroom if settings.placeholder_image else (), key=lambda pool: -pool.gpus):
        for index, slot in enumerate(slots_of(pool, situation)):
            body = {"spec": _spec(slot, settings.placeholder_image)}
            name = f"{keys.PLACEHOLDER}-{digest(encode(body))}-{index}"
            wanted[name] = Create(Pod.KIND, name, keys.PLACEHOLDER, body, f"headroom {pool.written}")
    return wanted


def _spec(slot: Pod, image: str) -> dict[str, Any]:
    container = {
        "name": "pause",
        "image": image,
        "resources": slot.spec.containers[0].resources,
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    return {
        "containers": [container],
        "affinity": slot.spec.affinity,
        "tolerations": slot.spec.tolerations,
        "priorityClassName": keys.PLACEHOLDER_CLASS,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": 65532,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }


def _claims(placeholders: Sequence[Pod], situation: Situation) -> Iterator[_Claim]:
    """Not every gang can preempt."""
    without = situation.settled.copy()
    for waiting in (each for each in find_waiting(situation) if _lacks_only_room(each, situation)):
        for promise in waiting.gang.promises:
            without.remove(promise.pod)
        if not (placements := _place(waiting, situation, without)):
            keep_promises(waiting.gang, without)
            continue
        among = without.copy()
        for pod in placeholders:
            among.add(pod, pod.node)
        beside = _place(waiting, situation, among)
        yield waiting, () if beside else {node for _, node in placements}
        for pod, node in beside or placements:
            without.add(pod, node)


def _volcanos_claims(placeholders: Sequence[Pod], situation: Situation) -> Iterator[_Claim]:
    """Volcano admits a group by the cluster's totals, in which it counts the placeholders."""
    for waiting in find_waiting(situation):
        if (hold := waiting.gang.hold) and hold.detail.startswith("Volcano "):
            device, nodes = waiting.device, diagnosis.eligible_nodes(waiting, situation)
            spare = sum(max(situation.settled.free(node, device), 0) for node in nodes) - waiting.gpus
            held = sum(pod.requests.get(device, 0) for pod in placeholders if pod.node in nodes)
            if spare >= 0:
                yield waiting, nodes if held > spare else ()


def _lacks_only_room(waiting: Waiting, situation: Situation) -> bool:
    """Whether or not it is in our scope, and however briefly it has waited."""
    gated = any(pod.spec.scheduling_gates for pod in waiting.pods)
    born = () if waiting.gang.unborn else waiting.pods  # A pod's own claims are made after it.
    claims = (situation.snapshot.get(Claim, name, pod.namespace) for pod in born for name in pod.claims())
    return waiting.has_scheduler and all(claims) and not (waiting.gang.hold or waiting.missing or gated)


def _place(waiting: Waiting, situation: Situation, occupancy: Occupancy) -> Sequence[tuple[Pod, str]]:
    if not shortage.has_room(waiting, diagnosis.eligible_nodes(waiting, situation), occupancy):
        return ()
    return Question(situation, occupancy, waiting).answer(_SECONDS).placements
