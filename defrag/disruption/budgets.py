"""Says what disruption budgets allow."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from defrag.kube.pods import Pod
from defrag.kube.policies import Budget
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from planner import Limit


class Budgets:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot

    def limits(self, pod: Pod) -> Iterator[Limit | Refusal]:
        index = self._by_label.get(pod.namespace, {})
        near = (budget for label in (None, *pod.labels.items()) for budget in index.get(label, ()))
        budgets = [each for each in near if each.spec.selector and each.spec.selector.matches(pod.labels)]
        if len(budgets) > 1:
            # The API server rejects every eviction of a pod under two budgets; retrying cannot help.
            yield Refusal(
                Reason.OVERLAPPING_BUDGETS, f"budgets {', '.join(b.name for b in budgets)} all cover it"
            )
        for budget in budgets:
            if budget.status.observed_generation < budget.metadata.generation:
                yield Refusal(Reason.BUDGET_STALE, f"the status of budget {budget.name} is out of date")
            elif budget.status.disruptions_allowed < 1:
                yield Refusal(Reason.BUDGET_EXHAUSTED, f"budget {budget.name} allows no disruption")
            else:
                yield Limit(str(budget.ref), budget.status.disruptions_allowed)

    @cached_property
    def _by_label(self) -> dict[str, dict[tuple[str, str] | None, list[Budget]]]:
        """The index is by namespace, then by one label that a budget's pods must have, if it names one."""
        index: dict[str, dict[tuple[str, str] | None, list[Budget]]] = defaultdict(lambda: defaultdict(list))
        for budget in self._snapshot.all(Budget):
            labels = budget.spec.selector.match_labels if budget.spec.selector else {}
            index[budget.namespace][next(iter(labels.items()), None)].append(budget)
        return index
