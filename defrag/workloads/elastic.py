"""Groups of workers that their framework can make smaller, and larger again."""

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
    """Those that are live, pending ones too."""
    minimum: int
    size_fields: Mapping[str, int]
    """By JSON pointer, the numbers in the owner that go down with its size. The first is the size itself;
    any other is a ceiling, which keeps an autoscaler from undoing our work."""
    order: Sequence[Sequence[Pod]] | None = None
    """Which go as the size falls: the first batch, then the next. None if we may choose."""
    named_in: tuple[str, str] | None = None
    """If we may choose: the JSON pointer of an object, and its key that lists the names of those to go."""
    shared_spare: int | None = None
    """How many running workers the owner can spare from all of its groups together."""
    refusal: Refusal | None = None
    """Why a smaller size would harm the job, or would not free its room."""

    @property
    def size(self) -> int:
        return next(iter(self.size_fields.values()))

    @property
    def running(self) -> int:
        return sum(not pod.pending for pod in self.pods)

    @property
    def spare(self) -> int:
        """How many of those that run may go. None while its size is changing."""
        return self.running - self.minimum if len(self.pods) == self.size and not self.refusal else 0

    @property
    def has_minimum(self) -> bool:
        return self.running >= self.minimum and (self.shared_spare or 0) >= 0

    def leaving_with(self, pod: Pod) -> Sequence[Pod]:
        """All that stop if it does, itself included; none if it cannot be made to."""
        if self.order is None:
            return [pod, *(each for each in self.pods if each.pending)]
        leaving: list[Pod] = []
        for batch in self.order:
            leaving += batch
            if pod in batch:
                return leaving
        return ()


def last_index_first(pods: Sequence[Pod], index_of: Mapping[str, str]) -> Sequence[Sequence[Pod]]:
    """For a framework that numbers its pods from 0, and drops the highest. Pod 0 leads, and never goes."""
    by_index = {index_of[pod.uid]: pod for pod in pods}
    if by_index.keys() != set(map(str, range(len(pods)))):
        return ()
    return [[by_index[str(index)]] for index in range(len(pods) - 1, 0, -1)]
