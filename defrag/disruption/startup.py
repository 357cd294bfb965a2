"""Estimates how long a replacement may take to become Ready."""

from datetime import datetime

from defrag.kube.pods import Container, Pod

_LONGEST_SEEN_SECONDS = 3600
"""A pod that became Ready later than this after its start has probably recovered, and not started."""
_OPEN_ENDED_SECONDS = 1800
"""A readiness probe alone never gives up, so such a container is given this long."""
_LONGEST_SECONDS = 24 * 3600
_BLIP_SECONDS = 600


def startup_seconds(pod: Pod, replacement: Pod) -> int:
    """Returns what the replacement's probes allow, or what the pod took if that is longer."""
    spec = replacement.spec
    # Sidecars start one after another, and the other containers together.
    probed = sum(map(_patience, spec.init_containers)) + max(map(_patience, spec.containers), default=0)
    return min(max(probed, _seen(pod)), _LONGEST_SECONDS)


def is_recovering(pod: Pod, now: datetime) -> bool:
    """True if the pod is not Ready, and has been so for too short a time to be given up on."""
    since = pod.status.condition("Ready").last_transition_time or pod.started
    seconds = _BLIP_SECONDS if pod.has_restarted else max(startup_seconds(pod, pod), _BLIP_SECONDS)
    return not pod.ready and (now - since).total_seconds() < seconds


def _patience(container: Container) -> int:
    """The other probes begin once the startup probe has passed."""
    first, *others = (
        probe.patience_seconds if probe else 0
        for probe in (container.startup_probe, container.readiness_probe, container.liveness_probe)
    )
    is_open_ended = container.readiness_probe and not (container.startup_probe or container.liveness_probe)
    return max(first + max(others), _OPEN_ENDED_SECONDS if is_open_ended else 0)


def _seen(pod: Pod) -> int:
    ready_at: datetime | None = pod.status.condition("Ready").last_transition_time
    seconds = int((ready_at - pod.started).total_seconds()) if pod.ready and ready_at else 0
    return seconds if seconds <= _LONGEST_SEEN_SECONDS else 0
