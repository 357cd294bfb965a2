"""Volcano schedules PodGroups, and admits each to a queue before it tries a node."""

from defrag.kube.objects import Kind, Resource, Struct
from defrag.kube.pods import Pod
from defrag.kube.quantities import Quantity
from defrag.kube.selectors import Selector
from defrag.workloads.hypernodes import NetworkTopology

GROUP = "scheduling.k8s.io/group-name"


class SubGroupPolicy(Struct):
    sub_group_size: int = 1
    min_sub_groups: int = 0
    label_selector: Selector = Selector()
    match_label_keys: tuple[str, ...] = ()
    network_topology: NetworkTopology = NetworkTopology()

    def sub_group_of(self, pod: Pod) -> tuple[str, ...]:
        values = tuple(pod.labels.get(key, "") for key in self.match_label_keys)
        return values if all(values) and self.label_selector.matches(pod.labels) else ()


class PodGroupSpec(Struct):
    min_member: int = 0
    min_task_member: dict[str, int] = {}
    min_resources: dict[str, Quantity] = {}
    queue: str = "default"
    network_topology: NetworkTopology = NetworkTopology()
    sub_group_policy: tuple[SubGroupPolicy, ...] = ()


class Phase(Struct):
    phase: str = ""


class PodGroup(Resource):
    KIND = Kind("scheduling.volcano.sh", "PodGroup", "podgroups", ("v1beta1",), optional=True)

    spec: PodGroupSpec = PodGroupSpec()
    status: Phase = Phase()

    @property
    def unadmitted(self) -> bool:
        """A group that lacks only room is `Inqueue`."""
        return self.status.phase == "Pending"


def is_implicit(name: str) -> bool:
    """True of a group that Volcano made for pods that had none. It outlives them."""
    return name.startswith("podgroup-")
