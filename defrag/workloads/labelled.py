"""Our own label declares a gang of pods that use no framework."""

from collections.abc import Iterator

from defrag import keys
from defrag.kube.objects import Ref
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.workloads.adapter import Adapter, Gang, grouped
from defrag.workloads.groups import malformed
from defrag.workloads.values import parse_count


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    groups = grouped(snapshot.all(Pod), lambda pod: snapshot.nearest(pod, keys.GANG, label=True))
    for (namespace, name), members in groups.items():
        ref, live = Ref(kind="Gang", name=name, namespace=namespace), [pod for pod in members if pod.live]
        sizes = sorted({size for pod in live if (size := snapshot.nearest(pod, keys.GANG_SIZE)) is not None})
        if not sizes:
            yield Gang(ref, len(live), tuple(live))
        elif len(sizes) == 1 and (count := parse_count(sizes[0])):
            yield Gang(ref, count, members)
        else:
            yield malformed(ref, tuple(live), f"{keys.GANG_SIZE} must be one positive number, not {sizes}")


ADAPTER = Adapter(gangs=gangs)
