"""What must hold whatever happens. It judges by the true state of the world, not by what `step` was shown."""

from defrag import keys
from defrag.disruption.effects import Dismiss, Evict
from defrag.kube.codec import to_plain
from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.kube.policies import Budget
from defrag.reasons import Reason
from defrag.workloads.batch import TRACKING, Job
from tests.migration.world import patched

GANG = {"app": "train"}


def gang_pods(world):
    return [pod for pod in world.all(Pod) if GANG.items() <= pod.labels.items() and pod.live]


class Referee:
    def __init__(self, world, plan):
        self._world, self._plan = world, plan
        self._moves = {move.pod.uid: move for move in plan.spec.moves}
        self._owners = {move.owner.uid: move.owner for move in plan.spec.moves}
        self.taints = {node.name: node.spec.taints for node in world.all(Node)}
        self.annotations = {node.name: node.metadata.annotations for node in world.all(Node)}
        """Each node's, as others have left them."""

    def check_step(self, plan, effects):
        """At the instant of the observation."""
        world = self._world
        stops = (effect for effect in effects if isinstance(effect, Evict))
        evictions = [pod for effect in stops for pod in self._stopped_by(effect)]
        for effect in (each for each in effects if type(each) is Evict):
            assert effect.first or TRACKING not in effect.pod.metadata.finalizers, (
                "its Job would count its end"
            )
        for pod in evictions:
            self._check_eviction(plan, pod)
        for budget in world.all(Budget):
            taken = sum(budget.spec.selector.matches(pod.labels) for pod in evictions)
            assert taken <= budget.status.disruptions_allowed, f"budget {budget.name} is exceeded"
        for owner in {pod.controller.uid for pod in evictions if pod.controller.kind != "Job" and pod.ready}:
            ready = {pod.uid for pod in world.snapshot().pods_of(owner) if pod.live and pod.ready}
            replicas = getattr(world.snapshot().find(self._owners[owner]).spec, "replicas", 1)
            assert replicas <= 1 or ready - {pod.uid for pod in evictions}, "no replica would be Ready"
        if plan.finished:
            self.check_released()
        if plan.status.reason == Reason.GANG_STARTED and not world.plan.status.reason:
            assert self._gang_has_nodes(), "success is claimed for a gang that has no nodes"

    def _stopped_by(self, effect):
        if not isinstance(effect, Dismiss):
            return [effect.pod]
        before, pods = effect.change.target, self._world.snapshot().pods_of(effect.change.target.uid)
        if isinstance(before, Job):
            return [pod for pod in pods if pod.live and pod.node]
        [group] = patched(to_plain(before), effect.change.patch)["spec"]["workerGroupSpecs"]
        assert group["replicas"] >= group["minReplicas"], "it is shrunk below its minimum"
        return [pod for pod in pods if pod.name in group["scaleStrategy"]["workersToDelete"]]

    def _check_eviction(self, plan, seen):
        world, pod = self._world, self._world.current(seen)
        assert seen.uid in self._moves, f"{seen.key} is not in the plan"
        assert pod and pod.live, f"{seen.key} has already stopped"
        move, marks = self._moves[pod.uid], pod.metadata.annotations
        assert plan.progress(move).requested, f"the eviction of {pod.key} is not in the record"
        assert marks.get(keys.MOVE) != "never", f"{pod.key} has opted out"
        assert any(each.pending for each in gang_pods(world)), "the gang does not wait"
        if move.destination:
            home = world.get(Node, move.destination)
            assert home and home.status.holds("Ready") and not home.spec.unschedulable, (
                f"{pod.key} has no home"
            )
            assert keys.RESERVATION in home.metadata.annotations, f"{home.name} is not reserved"
        if keys.NOTICE in marks and marks.get(keys.READY_TO_MOVE) != "true":
            over = marks.get(keys.EVICT_AFTER, "never") <= f"{world.now:%Y-%m-%dT%H:%M:%SZ}"
            assert over, f"{pod.key} has not had its notice"

    def _gang_has_nodes(self):
        bound = [pod for pod in self._world.all(Pod) if GANG.items() <= pod.labels.items() and pod.node]
        return sum(pod.status.phase != "Failed" for pod in bound) >= len(self._plan.spec.placements)

    def check_released(self):
        for node in self._world.all(Node):
            assert node.spec.taints == self.taints[node.name], f"{node.name} has taints {node.spec.taints}"
            marks = node.metadata.annotations
            assert marks == self.annotations[node.name], f"{node.name} has annotations {marks}"

    def check_end(self):
        self.check_released()
        for pod in self._world.all(Pod):
            assert not (pod.live and keys.EVICT_AFTER in pod.metadata.annotations), f"{pod.key} has notice"
            if pod.live and pod.controller and pod.controller.name == "batch":
                assert TRACKING in pod.metadata.finalizers, f"the result of {pod.key} would not count"
        assert not any(job.spec.suspend for job in self._world.all(Job)), "a job is still suspended"
        if plan := self._world.plan:
            assert (
                not (plan.status.fence or plan.status.steered) and keys.ACTIVE not in plan.metadata.labels
            ), "the fence is still up"
            assert plan.status.reason and plan.status.message, "the plan gives no reason"
