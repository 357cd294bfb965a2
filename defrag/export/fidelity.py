"""Checks that renaming has not changed what the planner is asked."""

from collections.abc import Callable, Iterator, Mapping

from defrag.cluster.nodes import Node
from defrag.cluster.pods import Pod
from defrag.cluster.snapshot import Snapshot
from defrag.migration.history import brakes
from defrag.migration.record import MigrationPlan
from defrag.policy.situation import Situation
from defrag.policy.victims import Judge
from defrag.policy.waiting import find_waiting, refuse_held
from defrag.reasons import Refusal
from defrag.settings import Settings


def differences(original: Snapshot, renamed: Snapshot, alias_of: Mapping[str, str]) -> list[str]:
    """The subjects that differ. It does not plan: that can take minutes, and stops by the clock."""
    before, after = _findings(original, alias_of.__getitem__), _findings(renamed, str)
    return [subject for (subject, old), (_, new) in zip(before, after, strict=True) if old != new]


def _findings(snapshot: Snapshot, alias: Callable[[str], str]) -> Iterator[tuple[str, object]]:
    settings = Settings()
    seen = Situation(snapshot, settings, brakes=brakes(snapshot.all(MigrationPlan), settings, snapshot.now))
    queue, judge = find_waiting(seen), Judge(seen)
    yield "the waiting gangs", [(w.gpus, len(w.pods), _code(refuse_held(w, seen))) for w in queue]
    yield "the order of the nodes", [alias(node.name) for node in snapshot.all(Node)]
    yield "the nodes left out", {alias(name): why.reason for name, why in seen.fit.left_out.items()}
    priority = max((each.priority for each in queue), default=0)
    running = (pod for pod in snapshot.all(Pod) if pod.node in seen.actual.nodes and seen.gpus(pod))
    yield "the pods that may move", [(alias(p.name), _code(judge.for_gang(p, priority))) for p in running]


def _code(verdict: object) -> str | None:
    return verdict.reason if isinstance(verdict, Refusal) else None
