"""A Lease lets one process at a time change the cluster."""

import math
import secrets
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from http import HTTPStatus

import structlog
from msgspec.structs import replace

from defrag.errors import ClusterError, Interrupted, LeaseLost
from defrag.kube.api import Api, ApiError, retrying
from defrag.kube.objects import Kind, Metadata, Resource, Struct

log = structlog.get_logger()

NAME = "defrag"
_CLOCK_SKEW = timedelta(minutes=5)
_RESIGN_SECONDS = 2


class LeaseSpec(Struct):
    holder_identity: str = ""
    lease_duration_seconds: int = 0
    renew_time: str | None = None


class Lease(Resource):
    KIND = Kind("coordination.k8s.io", "Lease", "leases")

    spec: LeaseSpec = LeaseSpec()

    def overdue(self, now: datetime) -> timedelta:
        renewed = datetime.fromisoformat(self.spec.renew_time or "1970-01-01T00:00:00Z")
        return now - renewed - timedelta(seconds=self.spec.lease_duration_seconds)


class Leadership:
    """Judges a holder dead when its Lease has not changed for its duration, so clocks need not agree."""

    def __init__(self, api: Api, namespace: str, duration: timedelta) -> None:
        self._api, self._namespace = api, namespace
        self._seconds = math.ceil(duration.total_seconds())
        self.identity = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        self.term = 0
        """It grows each time that the Lease is gained anew."""
        self._ousted = False
        self._stopping = threading.Event()
        self._lock = threading.Lock()
        self._renewed = (-math.inf, -math.inf)
        self._seen: tuple[LeaseSpec | None, float] = (None, 0.0)

    @property
    def held(self) -> bool:
        """We give it up a third early. It reads two clocks, as the steady one stops during sleep."""
        steady, wall = self._renewed
        return max(time.monotonic() - steady, time.time() - wall) < self._seconds * 2 / 3

    def check(self, term: int | None = None) -> None:
        """Raises `Interrupted` unless we may write, and have held the Lease without a break since `term`."""
        if self._stopping.is_set():
            raise Interrupted("told to stop")
        if self._ousted:
            raise Interrupted("another process has the Lease")
        if not self.held or term not in (None, self.term):
            raise LeaseLost("the Lease ran out")

    def wait_out_the_dead(self) -> str | None:
        """Takes the Lease, or returns the holder that shows itself alive."""
        first = None
        while other := retrying(self._try):
            if other != (first := first or other):
                return other.holder_identity
            if self._stopping.wait(0.5):
                raise Interrupted("told to stop")
        return None

    def keep(self, on_taken: Callable[[], None] = lambda: None) -> None:
        """Renews it, or keeps trying to take it, in the background."""

        def run() -> None:
            while not self._stopping.is_set():
                term = self.term
                try:
                    if not self._try() and self.term != term:
                        log.info("lease_taken", identity=self.identity)
                        on_taken()
                except ClusterError as error:
                    log.warning("lease_unreachable", error=str(error))
                self._stopping.wait(self._seconds / 7)

        threading.Thread(target=run, name="lease", daemon=True).start()

    def stop(self) -> None:
        """It is safe in a signal handler."""
        self._stopping.set()

    def resign(self) -> None:
        """Hands the Lease back, to spare the next process a wait. An outage does not hold up our exit."""
        self.stop()
        resigning = threading.Thread(target=self._hand_back, daemon=True)
        resigning.start()
        resigning.join(_RESIGN_SECONDS)

    def _hand_back(self) -> None:
        try:
            with self._lock:
                lease = self._api.get(Lease, NAME, self._namespace) if self.held else None
                if lease and lease.spec.holder_identity == self.identity:
                    self._api.update(replace(lease, spec=LeaseSpec()))
        except ClusterError as error:
            log.warning("lease_not_released", error=str(error))

    def _try(self) -> LeaseSpec | None:
        """Returns the other holder's claim, or None once it is ours."""
        with self._lock:
            while True:
                started = (time.monotonic(), time.time())
                lease = self._api.get(Lease, NAME, self._namespace)
                if lease and lease.spec.holder_identity not in ("", self.identity):
                    self._renewed, self._ousted = (-math.inf, -math.inf), True
                    if not self._has_lapsed(lease):
                        return lease.spec
                if self._stopping.is_set():
                    return LeaseSpec()
                if self._write(lease):
                    if not self.held:
                        self.term += 1
                    self._renewed, self._ousted = started, False
                    return None

    def _has_lapsed(self, lease: Lease) -> bool:
        if self._seen[0] != lease.spec:
            self._seen = (lease.spec, time.monotonic())
        silent = time.monotonic() - self._seen[1] > lease.spec.lease_duration_seconds
        return silent or lease.overdue(datetime.now(UTC)) > _CLOCK_SKEW

    def _write(self, lease: Lease | None) -> bool:
        spec = LeaseSpec(self.identity, self._seconds, datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
        try:
            if lease:
                self._api.update(replace(lease, spec=spec))
            else:
                self._api.create(Lease(metadata=Metadata(NAME, self._namespace), spec=spec))
        except ApiError as error:
            if error.status != HTTPStatus.CONFLICT:
                raise ApiError(
                    error.status, f"cannot take the Lease in {self._namespace}: {error}", error.retry_after
                ) from error
            return False
        return True
