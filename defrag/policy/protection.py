"""Could we hold this plan's room until the right pods have it?"""

from collections.abc import Iterator, Sequence

from defrag.cluster.pods import Pod
from defrag.policy.problem import Answer
from defrag.policy.situation import Situation
from defrag.policy.waiting import Waiting
from defrag.reasons import Reason, Refusal
from defrag.schedulers import ignores_our_taint, may_bind, scheduler_of
from defrag.scheduling.neighbours import Stance
from defrag.workloads.reservations import Reservation


def of_daemon_set(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "DaemonSet"


def tolerant_pending(situation: Situation) -> Iterator[Pod]:
    """The pending pods that would walk through our taint."""
    pods = situation.snapshot.all(Pod)
    return (pod for pod in pods if pod.pending and ignores_our_taint(pod) and not of_daemon_set(pod))


def refuse_unfenced(waiting: Waiting, situation: Situation) -> Refusal | None:
    if waiting.gang.queued and not situation.fenced:
        return Refusal(Reason.NO_FENCE, "its queue admits it only to untainted nodes, and no fence works")
    if not situation.fenced and situation.promised_nodes:
        return Refusal(
            Reason.NO_FENCE, "nodes that a queue has promised may not be tainted, and no fence works"
        )
    for pod in tolerant_pending(situation):
        if not (situation.fenced and scheduler_of(pod).retries_refused_binding):
            return Refusal(Reason.NO_FENCE, f"pod {pod.key} tolerates our taint, and no fence holds it back")
    return None


def refuse_unprotected(waiting: Waiting, answer: Answer, situation: Situation) -> Refusal | None:
    may_stray = answer.confined and not (waiting.running or waiting.gang.queued)
    unbound = [(pod, node) for pod, node in answer.placements if may_stray and not may_bind(pod)]
    return (
        refuse_unfenced(waiting, situation)
        or _refuse_tolerant_reservation(waiting, answer, situation)
        or refuse_stray(unbound, answer, situation)
    )


def _refuse_tolerant_reservation(waiting: Waiting, answer: Answer, situation: Situation) -> Refusal | None:
    """It binds no pod, so the fence never sees it. Among Reservations, whichever comes first is served."""
    rivals = [
        (gang.ref, pod)
        for gang in situation.gangs
        if gang.ref.is_a(Reservation.KIND) and not (gang.hold and gang.hold.reason is Reason.NO_SCHEDULER)
        for pod in filter(ignores_our_taint, gang.unborn)
    ]
    if not rivals or waiting.gang.ref.is_a(Reservation.KIND):
        return None
    emptied = situation.settled.copy()
    victims = [victim.pod for victim in (*answer.dismissed, *(move.victim for move in answer.moves))]
    for victim in victims:
        emptied.remove(victim)
    for ref, pod in rivals:
        if any(not situation.fit.refusal(pod, victim.node, emptied) for victim in victims):
            return Refusal(Reason.NO_FENCE, f"{ref} tolerates our taint, and could take the room")
    return None


def refuse_stray(homes: Sequence[tuple[Pod, str]], answer: Answer, situation: Situation) -> Refusal | None:
    """With pod affinity the first member to land chooses the domain, and no taint keeps it off free room."""
    fit, occupancy = situation.fit, situation.settled.copy() if homes else situation.settled
    for move in answer.moves if homes else ():
        if move.victim.through:
            occupancy.remove(move.victim.pod)
    reserved = {node for _, node in answer.placements} | {move.destination for move in answer.moves}
    reserved.update(move.victim.pod.node for move in answer.moves)
    for pod, home in homes:
        for constraint in fit.neighbours.constraints(pod):
            domain_of = constraint.domains.of
            for node in sorted(fit.allowed_nodes(pod) - reserved) if constraint.stance is Stance.NEAR else ():
                if domain_of.get(node) != domain_of.get(home) and not fit.refusal(pod, node, occupancy):
                    return Refusal(
                        Reason.UNSTEERABLE, f"pod {pod.key} could land on {node} and strand the rest"
                    )
    return None
