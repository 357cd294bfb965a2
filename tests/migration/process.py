"""One daemon process. It drives `step` as the runner does, and yields wherever a fault could strike."""

from defrag import keys
from defrag.disruption.effects import Evict, Rehearse, Reread
from defrag.disruption.methods import suspend
from defrag.disruption.methods.evict import retrack
from defrag.kube.nodes import Node
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.migration import notices, reservation
from defrag.migration.record import Phase, resumed
from defrag.migration.step import Observation
from defrag.reasons import Reason, Refusal
from defrag.workloads.batch import Job

_TICK_SECONDS = 0.5
_LONGEST_JUMP_SECONDS = 60


class Process:
    def __init__(self, simulation, name):
        self._simulation, self._world, self._name = simulation, simulation.world, name
        self.held_at = {}
        """The version that each of its lagging watches is stuck at."""
        self._reread, self._refused, self._pause = False, None, _TICK_SECONDS
        self.requests = self._run()
        """Yields just before each request: after the check of the Lease, where a freeze does most harm."""

    def _run(self):
        world = self._world
        while self._holds_lease() and (stored := world.plan) and not stored.finished:
            if stored.status.holder != self._name:
                yield
                self._send(world.update, resumed(stored, self._name, world.now))
            else:
                yield from self._take_step(stored)

    def _take_step(self, stored):
        world, simulation = self._world, self._simulation
        before = (world.version, len(simulation.errors))
        plan, effects = simulation.step(stored, self._observe(stored), simulation.settings)
        simulation.referee.check_step(plan, effects)
        if plan != stored or any(isinstance(effect, Evict) for effect in effects):
            yield
            if not self._send(world.update, plan):
                world.run(_TICK_SECONDS)
                return
        refused = yield from self._perform(effects)
        self._refused = refused or (self._refused if plan == stored else None)
        self._reread = Reread() in effects
        # The clock jumps ever further while nothing happens.
        quiet = (world.version, len(simulation.errors)) == before
        self._pause = min(self._pause * 3, _LONGEST_JUMP_SECONDS) if quiet else _TICK_SECONDS
        world.run(0.05)
        if quiet and not self._reread:
            world.run(self._pause, until_change=True)

    def _perform(self, effects):
        evicting = True
        for effect in effects:
            if isinstance(effect, Reread) or (isinstance(effect, Evict | Rehearse) and not evicting):
                continue
            if not self._holds_lease():
                break
            yield
            if isinstance(getattr(effect, "effect", effect), self._simulation.forbidden):
                return Refusal(Reason.API_REFUSED, "a webhook denied the request")
            if not self._send(self._world.perform, effect) and isinstance(effect, Evict | Rehearse):
                evicting = False
        return None

    def _observe(self, plan):
        world = self._world
        if plan.status.phase is Phase.RELEASING:
            noticed = {move.pod.name for move in plan.spec.moves if move.notice_seconds}
            held = (*world.all(Node), *(pod for pod in world.all(Pod) if pod.name in noticed))
            return Observation(Snapshot.of(held, world.now), fresh=True)
        works = world.fence_is_up or plan.status.phase is not Phase.MOVING
        return Observation(
            world.snapshot(None if self._reread else self.held_at), self._reread, works, self._refused
        )

    def _send(self, write, argument):
        """An error is a 409, a 429 or a broken connection: all that differs is whether it was applied."""
        errors = self._simulation.errors
        error = errors.pop() if errors else None
        accepted = error != "rejected" and write(argument)
        self._world.run(0.01)
        return accepted and not error

    def _holds_lease(self):
        return self._simulation.process is self


def sweep(world, plan):
    """What `defrag release` does, and the daemon after a plan that someone else ended."""
    woken = (suspend.undo(job) for job in world.all(Job) if keys.SUSPENDED_BY in job.metadata.labels)
    for effect in (
        *reservation.sweep(world.all(Node), ()),
        *notices.withdraw(plan, world.snapshot()),
        *woken,
    ):
        world.perform(effect)
    for effect in retrack(world.all(Pod)):
        world.perform(effect)
