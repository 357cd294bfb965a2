"""A simulated API server: typed objects with versions, the writes that a plan makes, and a clock."""

import heapq
from bisect import bisect_right
from collections import defaultdict
from datetime import timedelta
from functools import reduce
from itertools import count

from msgspec.structs import replace

from defrag import keys
from defrag.disruption.effects import Amend, Bind, Dismiss, Evict, MarkNode, MarkPod, Rehearse, Tolerate
from defrag.kube.codec import convert, to_plain
from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.kube.policies import Budget
from defrag.kube.snapshot import Snapshot
from defrag.migration.record import MigrationPlan
from tests.objects import GPU


def edited(resource, **sections):
    """`edited(pod, status={"phase": "Failed"})`."""
    return replace(resource, **{name: replace(getattr(resource, name), **v) for name, v in sections.items()})


def annotated(resource, changes):
    """As a merge patch does it: None removes one."""
    merged = resource.metadata.annotations | changes
    return edited(resource, metadata={"annotations": {k: v for k, v in merged.items() if v is not None}})


def patched(plain, patch):
    """By a merge patch, or by a JSON patch that only adds."""
    if isinstance(patch, list):
        for operation in patch:
            *parents, last = operation["path"].split("/")[1:]
            reduce(lambda at, key: at[int(key) if key.isdigit() else key], parents, plain)[last] = operation[
                "value"
            ]
        return plain
    merged = plain | {k: patched(plain.get(k, {}), v) if isinstance(v, dict) else v for k, v in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def gpus(pod):
    return pod.requests.get(GPU, 0)


class World:
    def __init__(self, snapshot):
        self.now = snapshot.now
        self.version = 0
        self.fence_is_up = True
        self.evicted = []
        self.react = lambda: None
        """Called after changes, for the controllers to put their work on the agenda."""
        self._history = defaultdict(lambda: [(0, {})])
        self._history.update({kind: [(0, dict(objects))] for kind, objects in snapshot.objects.items()})
        self._agenda, self._booked, self._order, self._reacted_to = [], set(), count(), None

    def all(self, kind):
        return list(self._history[kind][-1][1].values())

    def get(self, kind, key):
        return self._history[kind][-1][1].get(key)

    def current(self, resource):
        """That very object as it is now: not a later one of the same name."""
        found = self.get(type(resource), resource.key)
        return found if found and found.uid == resource.uid else None

    def put(self, resource):
        resource = edited(resource, metadata={"resource_version": str(self.version + 1)})
        self._store(type(resource), self._history[type(resource)][-1][1] | {resource.key: resource})
        return resource

    def remove(self, resource):
        self._store(type(resource), {r.key: r for r in self.all(type(resource)) if r.key != resource.key})

    def nudge(self):
        """Something that is not an object has changed."""
        self.version += 1

    def _store(self, kind, objects):
        self.version += 1
        self._history[kind].append((self.version, objects))

    def snapshot(self, held_at=None):
        """`held_at` gives the version that the watch of a kind is stuck at."""
        objects = {}
        for kind, states in self._history.items():
            version = (held_at or {}).get(kind, self.version)
            objects[kind] = states[bisect_right(states, version, key=lambda state: state[0]) - 1][1]
        return Snapshot(objects, self.now)

    @property
    def plan(self):
        return next(iter(self.all(MigrationPlan)), None)

    def after(self, seconds, action, *, once=None):
        """Does nothing while an action with the same `once` is still to come."""
        if once is None or once not in self._booked:
            self._booked.add(once)
            due = self.now + timedelta(seconds=seconds)
            heapq.heappush(self._agenda, (due, next(self._order), once, action))

    def run(self, seconds, *, until_change=False):
        end, version = self.now + timedelta(seconds=seconds), self.version
        while True:
            if self._reacted_to != self.version:
                self._reacted_to = self.version
                self.react()
            if until_change and self.version != version:
                return
            if not self._agenda or self._agenda[0][0] > end:
                self.now = end
                return
            self.now, _, once, action = heapq.heappop(self._agenda)
            self._booked.discard(once)
            action()

    def free(self, node):
        used = sum(gpus(pod) for pod in self.all(Pod) if pod.node == node.name and not pod.finished)
        return node.allocatable[GPU] - used

    def budget_of(self, pod):
        return next((each for each in self.all(Budget) if each.spec.selector.matches(pod.labels)), None)

    def update(self, plan):
        """Conditional on its version. Returns what was stored, if anything."""
        return self.put(plan) if self._is_unchanged(plan) else None

    def perform(self, effect):
        """Returns whether the API server accepted it."""
        if isinstance(effect, MarkNode):
            if accepted := self._is_unchanged(effect.node):
                self.put(edited(annotated(effect.node, effect.annotations), spec={"taints": effect.taints}))
            return accepted
        if isinstance(effect, Rehearse):
            return self._would_accept(effect.effect)
        if isinstance(effect, Dismiss):
            return self._amend(effect.change)
        if isinstance(effect, Amend):
            return self._amend(effect)
        if not (pod := self.current(effect.pod)):
            return False
        match effect:
            case MarkPod(_, annotations):
                self.put(annotated(pod, annotations))
            case Tolerate(seen, tolerations):
                if not set(pod.spec.tolerations) <= {*seen.spec.tolerations, *tolerations}:
                    return False
                self.put(pod.with_spec(tolerations=(*seen.spec.tolerations, *tolerations)))
            case Bind(_, node):
                return self.bind(pod, node)
            case Evict(_, first):
                return self._amend(first) and self._evict(self.current(pod)) if first else self._evict(pod)
        return True

    def _would_accept(self, effect):
        if isinstance(effect, Dismiss):
            return self._is_unchanged(effect.change.target)
        pod = self.current(effect.pod)
        return isinstance(effect, Bind) or bool(pod and (isinstance(effect, Tolerate) or self._may_go(pod)))

    def bind(self, pod, node):
        plan = self.plan
        if not pod.pending:
            return False
        if self.fence_is_up and plan and keys.ACTIVE in plan.metadata.labels:
            fence, steered = plan.status.fence, plan.status.steered
            is_steering = steered and self.now <= plan.status.steered_until
            elsewhere = (
                steered.get(pod.key, steered.get(pod.key[:-5], [pod.key])) if is_steering else [pod.key]
            )
            if not {pod.key, f"{pod.key}@{node}"}.intersection(fence.get(node, elsewhere)):
                return False
        self.start(pod, node)
        return True

    def start(self, pod, name):
        """The kubelet rejects a pod that it has no room for."""
        node = self.get(Node, name)
        phase = "Failed" if node and self.free(node) < gpus(pod) else "Pending"
        self.put(edited(pod, spec={"node_name": name}, status={"phase": phase, "conditions": ()}))

    def _may_go(self, pod):
        budget = self.budget_of(pod)
        return not (pod.live and budget and budget.status.disruptions_allowed < 1)

    def _evict(self, pod):
        if (accepted := self._may_go(pod)) and pod.live:
            if budget := self.budget_of(pod):
                allowed = budget.status.disruptions_allowed - 1
                self.put(edited(budget, status={"disruptions_allowed": allowed}))
            self.delete(pod)
        return accepted

    def _amend(self, change):
        if accepted := self._is_unchanged(change.target):
            self.put(convert(patched(to_plain(change.target), change.patch), type(change.target)))
        return accepted

    def delete(self, pod):
        grace = timedelta(seconds=pod.spec.termination_grace_period_seconds)
        self.put(edited(pod, metadata={"deletion_timestamp": self.now + grace}))
        self.evicted.append(pod)

    def _is_unchanged(self, resource):
        stored = self.current(resource)
        return stored is not None and stored.metadata.resource_version == resource.metadata.resource_version
