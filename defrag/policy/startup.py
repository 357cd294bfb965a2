"""Estimates how long a replacement may take to become Ready."""

from datetime import datetime

from defrag.cluster.pods import Container, Pod
from defrag.policy.victims import Victim

_LONGEST_SEEN_SECONDS = 3600
"""A pod that became Ready later than this after its start has probably recovered, and not started."""
_LONGEST_SECONDS = 24 * 3600


def startup_seconds(victim: Victim) -> int:
    """Adds its owner's back-off to what its probes allow, or to what the victim took if that is longer."""
    spec = victim.terms.replacement.spec
    # Sidecars start one after another, and the other containers together.
    probed = sum(map(_patience, spec.init_containers)) + max(map(_patience, spec.containers), default=0)
    return min(victim.owner.back_off_seconds() + max(probed, _seen(victim.pod)), _LONGEST_SECONDS)


def _patience(container: Container) -> int:
    """The other probes begin once the startup probe has passed."""
    first, *others = (
        probe.patience_seconds if probe else 0
        for probe in (container.startup_probe, container.readiness_probe, container.liveness_probe)
    )
    return first + max(others)


def _seen(pod: Pod) -> int:
    ready_at: datetime | None = pod.status.condition("Ready").last_transition_time
    seconds = int((ready_at - pod.started).total_seconds()) if pod.ready and ready_at else 0
    return seconds if seconds <= _LONGEST_SEEN_SECONDS else 0
