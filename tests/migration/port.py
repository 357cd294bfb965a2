"""Implements the `Cluster` port on the simulated world, with a cache whose watches can lag."""

from contextlib import contextmanager, suppress
from functools import partial

from defrag.disruption.effects import Evict
from defrag.kube.api import OVERTAKEN, ApiError
from defrag.kube.snapshot import Snapshot
from defrag.migration.record import MigrationPlan


class Killed(BaseException):
    """It unwinds a process that has died, through all of the product's handlers."""


class Escaped(BaseException):
    """It carries a failed check out past the reconciler, which would take it for a crash of one step."""


@contextmanager
def _escaping():
    try:
        yield
    except ApiError:
        raise
    except Exception as error:
        raise Escaped from error


class Cache:
    def __init__(self, world):
        self._world, self._held = world, {}

    def hold(self, kinds):
        self._held = {kind: self._world.objects[kind] for kind in kinds} | self._held

    def catch_up(self):
        self._held = {}
        self._world.nudge()

    def put(self, kind, key, resource):
        """It takes the answer to a request, even while the watch of that kind is stuck."""
        if kind in self._held:
            self._held[kind] = {k: v for k, v in (self._held[kind] | {key: resource}).items() if v}

    def all(self, kind):
        return list(self._held.get(kind, self._world.objects[kind]).values())

    def snapshot(self):
        return Snapshot({**self._world.objects, **self._held}, self._world.now)


class SimulatedCluster:
    """Each thread of a process has its own. A run of reads takes no time, and counts as one request."""

    def __init__(self, simulation, process, meanwhile):
        """`meanwhile` lets the other thread of the process run."""
        self._simulation, self._process, self._meanwhile = simulation, process, meanwhile
        self._world, self._server, self._referee = simulation.world, simulation.server, simulation.referee
        self._cache, self._is_reading = process.cache, False

    def snapshot(self):
        self._is_reading = False
        return self._cache.snapshot()

    def plans(self):
        return self._cache.all(MigrationPlan)

    def require_current(self):
        """The lag of a simulated watch goes unnoticed, which is the harder case."""

    def read(self, query):
        return self._read(partial(self._server.read, query))

    def has_fence(self):
        return self._read(lambda: True)

    def fence_works(self, plan):
        return self._read(lambda: self._world.fence_is_up)

    def announce(self, before, after):
        """Events change nothing that is simulated."""

    def store(self, plan):
        with _escaping():
            self._referee.check_record(plan, self.plans())
        try:
            stored = self._write(lambda: self._referee.note_record(self._server.store(plan)))
        except ApiError as error:
            if error.status in OVERTAKEN:
                self._cache.put(MigrationPlan, plan.key, self._world.get(MigrationPlan, plan.key))
            raise
        self._cache.put(MigrationPlan, plan.key, stored)
        self._pass_time()
        return stored

    def send(self, write, *, dry_run=False):
        request = partial(self._server.send, write, dry_run=dry_run)
        if dry_run:
            return self._request(request)
        if isinstance(write, Evict):
            with _escaping():
                self._referee.check_stop(write)
        if changed := self._write(request):
            self._cache.put(type(changed), changed.key, changed)
        self._pass_time()
        return changed

    def _read(self, request):
        if self._is_reading:
            return request()
        reply = self._request(request)
        self._is_reading = True
        return reply

    def _write(self, request):
        with _escaping():
            assert self._process.lease.is_checked, "a write is sent without a check of the Lease"
        return self._request(request)

    def _request(self, request):
        """A fault strikes after the check of the Lease, where a freeze does most harm."""

        def send_late():
            with suppress(ApiError):
                request()

        process, self._is_reading = self._process, False
        with _escaping():
            self._meanwhile()
            self._simulation.strike()
            process.lease.is_checked = False
            if self._simulation.process is process:
                return self._server.answer(request)
        if process.wakes_in is not None:
            self._world.after(process.wakes_in, send_late)
        raise Killed

    def _pass_time(self):
        with _escaping():
            self._world.run(0.01)
