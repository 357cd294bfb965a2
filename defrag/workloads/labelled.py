"""Gangs that our own label declares, for pods that use no framework."""

from collections.abc import Iterator

from defrag import keys
from defrag.kube.objects import Ref
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.workloads.adapter import Adapter, Gang, grouped


def gangs(snapshot: Snapshot) -> Iterator[Gang]:
    groups = grouped(snapshot.all(Pod), lambda pod: snapshot.nearest(pod, keys.GANG, label=True))
    for (namespace, name), members in groups.items():
        ref, live = Ref(kind="Gang", name=name, namespace=namespace), [pod for pod in members if pod.live]
        sizes = sorted({size for pod in live if (size := snapshot.nearest(pod, keys.GANG_SIZE)) is not None})
        if not sizes:
            yield Gang(ref, len(live), tuple(live))
        elif len(sizes) == 1 and sizes[0].isdecimal() and len(sizes[0]) < 10 and int(sizes[0]) > 0:
            yield Gang(ref, int(sizes[0]), members)
        else:
            hold = Refusal(Reason.BAD_GANG, f"{keys.GANG_SIZE} must be one positive number, not {sizes}")
            yield Gang(ref, len(live), tuple(live), hold=hold)


ADAPTER = Adapter(gangs=gangs)
