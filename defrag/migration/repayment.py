"""Gives borrowed workers back, as room and quota return."""

from collections.abc import Iterator

from defrag import keys
from defrag.cluster.objects import Resource
from defrag.cluster.pods import Pod, Template
from defrag.migration import loans
from defrag.migration.effects import Amend
from defrag.policy.problem import Question
from defrag.policy.quotas import refuse_unborn
from defrag.policy.replacement import predict
from defrag.policy.situation import Situation
from defrag.policy.waiting import find_waiting, refuse_brief, refuse_held
from defrag.scheduling.occupancy import Occupancy
from defrag.workloads import batch, kubeflow, ray, volcano
from defrag.workloads.adapter import capped
from defrag.workloads.elastic import Workers
from defrag.workloads.registry import find_workers
from defrag.workloads.shares import Shares

LENDERS: tuple[type[Resource], ...] = (batch.Job, kubeflow.PyTorchJob, ray.RayCluster, volcano.Job)
_SECONDS = 5.0


def repayments(situation: Situation) -> Iterator[Amend]:
    """One write for each job at most, since each applies only to the job as it was seen."""
    snapshot, room = situation.snapshot, _unwanted_room(situation)
    groups = list(find_workers(snapshot))
    for owner in (each for kind in LENDERS for each in snapshot.all(kind)):
        if keys.SHRUNK not in owner.metadata.labels:
            continue
        lent = [each for each in groups if each.owner is owner and each.name in loans.loans_of(owner)]
        if not lent or len(lent) < len(loans.loans_of(owner)):
            yield Amend(owner, loans.forget(owner, [each.name for each in lent]))
            continue
        for workers in lent:
            owed = loans.owed(workers)
            if (count := _take_room(workers, owed, situation, room) if room else 0) or not owed:
                yield Amend(owner, loans.repay(workers, count))
                break


def _unwanted_room(situation: Situation) -> Occupancy | None:
    """What is left once the waiting gangs that fit have theirs. None while one awaits its first plan."""
    room = situation.actual.copy()
    for waiting in find_waiting(situation):
        if refuse_held(waiting, situation) or waiting.gang.moves_only:
            continue
        placements = Question(situation, room, waiting).answer(_SECONDS).placements
        if not placements and refuse_brief(waiting, situation):
            return None
        for pod, node in placements:
            room.add(pod, node)
    return room


def _take_room(workers: Workers, most: int, situation: Situation, room: Occupancy) -> int:
    """How many more workers would get a node and quota."""
    snapshot, template, owner = situation.snapshot, workers.template, workers.owner
    running = next((pod for pod in workers.pods if pod.node), None)
    like = (
        predict(running, template.metadata, template.spec) if running else template.pod(owner.namespace, "")
    )
    gang = next((each for each in situation.gangs if owner.uid in each.ids), None)
    nodes = situation.fit.allowed_nodes(like)
    for each in gang.confinements if gang and running else ():
        home = each.domain_of.get(running.node) if running else None
        nodes = frozenset(node for node in nodes if each.domain_of.get(node) == home)
    if device := situation.device(like):
        share = Shares(snapshot, device).of(like, gang.ids if gang else ())
        if share and share.limit is not None:
            most = min(most, (share.limit - share.used) // like.requests[device])
    added: list[Pod] = []
    for index in range(capped(most)):
        pod = Template(like.metadata, like.spec).pod(owner.namespace, f"{owner.name}/{workers.name}-{index}")
        node = next((node for node in sorted(nodes) if not situation.fit.refusal(pod, node, room)), None)
        if node is None or refuse_unborn(snapshot, [*added, pod]):
            break
        room.add(pod, node)
        added.append(pod)
    return len(added)
