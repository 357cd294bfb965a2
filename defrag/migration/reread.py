"""Says what to read afresh before a plan evicts or gives up: only what it touches."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from defrag import keys
from defrag.disruption.kinds import changed_by
from defrag.kube import dra
from defrag.kube.nodes import Node
from defrag.kube.objects import Ref, Resource
from defrag.kube.pods import Pod
from defrag.kube.policies import Budget, Namespace
from defrag.kube.snapshot import Snapshot, is_placeholder
from defrag.kube.unreadable import Unreadable
from defrag.migration.record import MigrationPlan, Phase
from defrag.state.cluster_state import ClusterState


@dataclass(frozen=True)
class Query:
    """It selects the objects of one kind that match each of its fields that is set."""

    kind: type[Resource]
    namespace: str = ""
    name: str = ""
    node: str = ""
    labels: frozenset[tuple[str, str]] = frozenset()

    def selects(self, resource: Resource) -> bool:
        nodes = resource.nodes if isinstance(resource, Unreadable) else [getattr(resource, "node", "")]
        return (
            self.namespace in ("", resource.namespace)
            and self.name in ("", resource.name)
            and self.node in ("", *nodes)
            and self.labels <= resource.metadata.labels.items()
        )


ACTIVE_PLANS = Query(MigrationPlan, labels=frozenset({(keys.ACTIVE, "true")}))


def marked_by(plan: MigrationPlan, snapshot: Snapshot) -> Iterator[Query]:
    """Selects all that the plan may have written to, and the pods of the jobs among those."""
    yield from (Query(Node, name=node) for node in plan.all_nodes)
    for move in plan.spec.moves:
        yield Query(Pod, move.pod.namespace, move.pod.name)
        if changed := changed_by(move.disruption):
            yield from _with_owners(changed, snapshot)
            yield from _alike(snapshot.pods_of(move.owner.uid))


def touched_by(plan: MigrationPlan, state: ClusterState) -> Iterator[Query]:
    snapshot = state.snapshot
    yield from marked_by(plan, snapshot)
    if plan.status.phase is Phase.RELEASING:
        return
    yield from (Query(Pod, node=node) for node in plan.nodes)
    for move in plan.spec.moves:
        yield from (Query(Namespace, name=move.pod.namespace), Query(Budget, move.pod.namespace))
        yield from _with_owners(move.owner, snapshot)
        yield from _alike(snapshot.pods_of(move.owner.uid))
    for ref in (plan.spec.gang, plan.spec.lone_owner):
        yield from _with_owners(ref, snapshot)
    yield from _alike(snapshot.pods_of(plan.spec.lone_owner.uid) if plan.spec.lone_owner else ())
    yield from (
        query for gang in state.gangs if gang.key == plan.spec.gang_key for query in _alike(gang.members)
    )
    if member := plan.spec.first_member:
        yield Query(Pod, member.namespace, member.name)
    if snapshot.all(dra.ResourceSlice):
        yield from _devices(plan)


def _devices(plan: MigrationPlan) -> Iterator[Query]:
    """These come after the pods, so that the claims of a new pod are found too."""
    yield from (Query(dra.ResourceSlice, node=node) for node in plan.nodes)
    yield from (Query(dra.DeviceClass), Query(dra.DeviceTaintRule))
    refs = (plan.spec.gang, plan.spec.first_member, *(move.pod for move in plan.spec.moves))
    for namespace in sorted({ref.namespace for ref in refs if ref and ref.namespace}):
        yield from (Query(dra.ResourceClaim, namespace), Query(dra.ResourceClaimTemplate, namespace))


def overlaid(snapshot: Snapshot, answers: Iterable[tuple[Query, Sequence[Resource]]]) -> Snapshot:
    """Returns the snapshot itself if it already shows just what was read."""
    gone, found = list[Resource](), list[Resource]()
    for query, resources in answers:
        found += (each for each in resources if not (isinstance(each, Pod) and is_placeholder(each)))
        gone += (each for each in snapshot.unreadable if each.is_a(query.kind) and query.selects(each))
        if query.name:
            gone += filter(None, [snapshot.get(query.kind, query.name, query.namespace)])
        else:
            near = (
                snapshot.within(query.kind, query.namespace) if query.namespace else snapshot.all(query.kind)
            )
            gone += filter(query.selects, near)
    if _versions(gone) == _versions(found):
        return snapshot
    stale, objects = {id(each) for each in gone}, dict(snapshot.objects)
    for kind in {Unreadable, *map(type, (*gone, *found))}:
        kept = {key: each for key, each in objects.pop(kind, {}).items() if id(each) not in stale}
        objects[kind] = kept | {each.key: each for each in found if type(each) is kind}
    aside = [each for each in objects.pop(Unreadable).values() if isinstance(each, Unreadable)]
    return Snapshot.of_kinds(objects, aside, snapshot.now)


def _versions(resources: Iterable[Resource]) -> set[tuple[str, str]]:
    return {(each.uid, each.metadata.resource_version) for each in resources}


def _with_owners(ref: Ref | None, snapshot: Snapshot) -> Iterator[Query]:
    if ref and (found := snapshot.find(ref)):
        yield from (Query(type(each), each.namespace, each.name) for each in snapshot.lineage(found))


def _alike(pods: Sequence[Pod]) -> Iterator[Query]:
    """The labels that the pods share also find their newer siblings."""
    labels = [{each for each in pod.labels.items() if not each[0].startswith(keys.GROUP)} for pod in pods]
    if pods and (shared := set.intersection(*labels)):
        yield from (
            Query(Pod, namespace, labels=frozenset(shared)) for namespace in {pod.namespace for pod in pods}
        )
    else:
        yield from (Query(Pod, pod.namespace, pod.name) for pod in pods)
