"""Some frameworks can make a group of workers smaller, and larger again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from defrag.kube.objects import Resource
from defrag.kube.pods import Pod, Template
from defrag.reasons import Refusal


@dataclass(frozen=True, eq=False)
class Workers:
    owner: Resource
    name: str
    template: Template
    pods: Sequence[Pod]
    """These are the live pods, pending ones too."""
    minimum: int
    size_fields: Mapping[str, int]
    """These numbers in the owner, by JSON pointer, go down with its size. The first is the size itself;
    any other is a ceiling, which keeps an autoscaler from undoing our work."""
    order: Sequence[Sequence[Pod]] | None = None
    """The pods go in these batches as the size falls. It is None if we may choose."""
    named_in: tuple[str, str] | None = None
    """If we may choose, the object at this JSON pointer lists under this key the names of the pods to go."""
    shared_spare: int | None = None
    """The owner can spare so many running workers from all of its groups together."""
    refusal: Refusal | None = None
    """A smaller size would harm the job, or would not free its room."""

    @property
    def size(self) -> int:
        return next(iter(self.size_fields.values()))

    @property
    def running(self) -> int:
        return sum(not pod.pending for pod in self.pods)

    @property
    def spare(self) -> int:
        """So many running workers may go, and none while its size is changing."""
        return self.running - self.minimum if len(self.pods) == self.size and not self.refusal else 0

    @property
    def has_minimum(self) -> bool:
        return self.running >= self.minimum and (self.shared_spare or 0) >= 0

    def leaving_with(self, pod: Pod) -> Sequence[Pod]:
        """Returns all pods that stop if it does, itself included, or none if it cannot be made to."""
        if self.order is None:
            return [pod, *(each for each in self.pods if each.pending)]
        leaving: list[Pod] = []
        for batch in self.order:
            leaving += batch
            if pod in batch:
                return leaving
        return ()


def last_index_first(pods: Sequence[Pod], index_of: Mapping[str, str]) -> Sequence[Sequence[Pod]]:
    """The framework numbers its pods from 0, and drops the highest. Pod 0 leads, and never goes."""
    by_index = {index_of[pod.uid]: pod for pod in pods}
    if by_index.keys() != set(map(str, range(len(pods)))):
        return ()
    return [[by_index[str(index)]] for index in range(len(pods) - 1, 0, -1)]
