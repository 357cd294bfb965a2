"""Could we hold this plan's room until the right pods have it?"""

from collections.abc import Collection, Iterator, Sequence
from itertools import product

from defrag.cluster.pods import Pod
from defrag.policy.problem import Answer
from defrag.policy.situation import Situation
from defrag.policy.waiting import Waiting
from defrag.reasons import Reason, Refusal
from defrag.schedulers import ignores_our_taint, may_bind, scheduler_of
from defrag.scheduling.neighbours import Stance
from defrag.scheduling.occupancy import Occupancy
from defrag.workloads.reservations import Reservation


def of_daemon_set(pod: Pod) -> bool:
    return pod.controller is not None and pod.controller.kind == "DaemonSet"


def tolerant_pending(situation: Situation) -> Iterator[Pod]:
    """The pending pods that would walk through our taint."""
    pods = situation.snapshot.all(Pod)
    return (pod for pod in pods if pod.pending and ignores_our_taint(pod) and not of_daemon_set(pod))


def refuse_unfenced(waiting: Waiting, situation: Situation, nodes: Collection[str]) -> Refusal | None:
    """`nodes` are those that the plan holds."""
    if waiting.gang.queued and not situation.fenced:
        return Refusal(Reason.NO_FENCE, "its queue admits it only to untainted nodes, and no fence works")
    if not situation.fenced and (bare := situation.untaintable().intersection(nodes)):
        return Refusal(Reason.NO_FENCE, f"a queue has assigned node {min(bare)}, which only a fence may hold")
    for pod in tolerant_pending(situation):
        if not (situation.fenced and scheduler_of(pod).retries_refused_binding):
            return Refusal(Reason.NO_FENCE, f"pod {pod.key} tolerates our taint, and no fence holds it back")
    return None


def refuse_unprotected(waiting: Waiting, answer: Answer, situation: Situation) -> Refusal | None:
    may_stray = answer.confined and not (waiting.running or waiting.gang.queued)
    unbound = [(pod, node) for pod, node in answer.placements if may_stray and not may_bind(pod)]
    return (
        refuse_unfenced(waiting, situation, _nodes(answer))
        or _refuse_open_to_queue(answer, situation)
        or _refuse_tolerant_reservation(waiting, answer, situation)
        or refuse_stray(unbound, answer, situation)
    )


def _nodes(answer: Answer) -> set[str]:
    filled = (*(node for _, node in answer.placements), *(move.destination for move in answer.moves))
    return {*filled, *(victim.pod.node for victim in answer.victims)}


def _emptied(answer: Answer, situation: Situation) -> Occupancy:
    occupancy = situation.settled.copy()
    for victim in answer.victims:
        occupancy.remove(victim.pod)
    return occupancy


def _refuse_open_to_queue(answer: Answer, situation: Situation) -> Refusal | None:
    """A queue sees no fence, so it could give a replacement the untainted room that is meant for others."""
    if not (queued := [move for move in answer.moves if move.victim.terms.queue_chooses_node]):
        return None
    stopped = {victim.through.uid for victim in answer.victims if victim.through}
    bare = (situation.untaintable(stopped) & _nodes(answer)) - {move.destination for move in queued}
    emptied = _emptied(answer, situation)
    for move, node in product(queued, sorted(bare)):
        if not situation.fit.refusal(move.victim.replacement, node, emptied):
            detail = f"node {node} may not be tainted, so the queue could send {move.victim.pod.key} there"
            return Refusal(Reason.UNSTEERABLE, detail)
    return None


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
    emptied, victims = _emptied(answer, situation), [victim.pod for victim in answer.victims]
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
