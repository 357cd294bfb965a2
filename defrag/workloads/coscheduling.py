"""The PodGroups of the scheduler-plugins project."""

from collections.abc import Iterator

from defrag.cluster.objects import Kind, Ref, Resource, Struct
from defrag.cluster.pods import Pod
from defrag.cluster.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Gang, grouped

_LABEL = "scheduling.x-k8s.io/pod-group"


class PodGroupSpec(Struct):
    min_member: int = 1


class PodGroup(Resource):
    KIND = Kind("scheduling.x-k8s.io", "PodGroup", "podgroups", ("v1alpha1",), optional=True)

    spec: PodGroupSpec = PodGroupSpec()


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    for (namespace, name), members in grouped(snapshot.all(Pod), lambda pod: pod.labels.get(_LABEL)).items():
        if group := snapshot.get(PodGroup, name, namespace):
            yield Gang(group.ref, group.spec.min_member, members)
        else:
            ref = Ref(PodGroup.KIND.api_version(), "PodGroup", name, namespace)
            yield Gang(ref, len(members), members, hold=Refusal(Reason.BAD_GANG, f"{ref} is absent"))


ADAPTER = Adapter(kinds=(PodGroup,), gangs=gangs)
