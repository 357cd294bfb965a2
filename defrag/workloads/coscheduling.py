"""In the scheduler-plugins project, a label puts a pod in a PodGroup."""

from collections.abc import Iterator

from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.workloads.adapter import Adapter, Gang, grouped
from defrag.workloads.groups import absent
from defrag.workloads.vocabulary import Vocabulary

_LABEL = "scheduling.x-k8s.io/pod-group"


class PodGroupSpec(Struct):
    min_member: int = 1


class PodGroup(Resource):
    KIND = Kind("scheduling.x-k8s.io", "PodGroup", "podgroups", ("v1alpha1",), optional=True)

    spec: PodGroupSpec = PodGroupSpec()


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    for (namespace, name), members in grouped(snapshot.all(Pod), lambda pod: pod.labels.get(_LABEL)).items():
        if not (group := snapshot.get(PodGroup, name, namespace)):
            yield absent(PodGroup.KIND, namespace, name, members)
        elif group.spec.min_member > 1:
            yield Gang(group.ref, group.spec.min_member, members)


ADAPTER = Adapter(kinds=(PodGroup,), gangs=gangs, vocabulary=Vocabulary(keys=(_LABEL,)))
