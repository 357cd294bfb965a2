"""Reads the annotations with which owners tell us about their pods. The nearest one wins."""

import re
from collections.abc import Callable, Mapping
from datetime import timedelta
from enum import StrEnum

from defrag import keys
from defrag.kube.pods import Pod
from defrag.kube.snapshot import Snapshot
from defrag.reasons import Reason, Refusal
from defrag.settings.values import duration, duration_or_never, names

_MOVES = ("never", "allow", "restart")


class Concession(StrEnum):
    """An owner may accept these harms, which a pod is otherwise spared."""

    DOWNTIME = "downtime"
    OTHER_HARDWARE = "other-hardware"
    ANY_PRIORITY = "any-priority"


def _move(text: str) -> str:
    if text not in _MOVES:
        raise ValueError(f"expected one of {', '.join(_MOVES)}")
    return text


def _cost(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,12}", text):
        raise ValueError("expected an integer")
    return int(text)


def _notice(text: str) -> timedelta:
    return duration(text or "0")


def _concessions(text: str) -> frozenset[Concession]:
    if not set(names(text)) <= set(Concession):
        raise ValueError(f"expected any of {', '.join(Concession)}, with commas between them")
    return frozenset(map(Concession, names(text)))


_PARSERS: Mapping[str, Callable[[str], object]] = {
    keys.MOVE: _move,
    keys.COST: _cost,
    keys.NOTICE: _notice,
    keys.CHECKPOINT: duration_or_never,
    keys.ACCEPTS: _concessions,
}


def unreadable(pod: Pod, snapshot: Snapshot) -> dict[str, Refusal]:
    """Finds the marks that we do not understand, by key. The other functions expect that there are none."""
    found = {}
    for key, parse in _PARSERS.items():
        if (text := snapshot.nearest(pod, key)) is not None:
            try:
                parse(text)
            except ValueError as error:
                found[key] = Refusal(Reason.UNKNOWN_MARK, f"{key} is {text!r}: {error}")
    return found


def cost(pod: Pod, snapshot: Snapshot) -> int:
    return int(snapshot.nearest(pod, keys.COST) or 0)


def notice(pod: Pod, snapshot: Snapshot) -> timedelta:
    """Returns the time that the pod asks for, to save its work before it is stopped."""
    return _notice(text) if (text := snapshot.nearest(pod, keys.NOTICE)) else timedelta()


def checkpoint(pod: Pod, snapshot: Snapshot, assumed: timedelta | None) -> timedelta | None:
    """Returns the longest time between two of the pod's checkpoints, or None if it takes none."""
    return assumed if (text := snapshot.nearest(pod, keys.CHECKPOINT)) is None else duration_or_never(text)


def accepts(pod: Pod, snapshot: Snapshot, concession: Concession) -> bool:
    return concession in _concessions(text) if (text := snapshot.nearest(pod, keys.ACCEPTS)) else False
