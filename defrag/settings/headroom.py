"""Parses the slots that an operator wants kept free."""

import re
from dataclasses import dataclass

from defrag.kube.selectors import Selector
from defrag.settings.values import selector

_MOST_SLOTS = 256


@dataclass(frozen=True)
class Pool:
    slots: int
    gpus: int
    """Each slot has this many, on one node."""
    nodes: Selector
    written: str


def slots(text: str) -> tuple[Pool, ...]:
    pools = tuple(_pool(part.strip()) for part in text.split(";") if part.strip())
    if len({(pool.gpus, pool.nodes.requirements()) for pool in pools}) < len(pools):
        raise ValueError("expected each size once for the same nodes")
    if sum(pool.slots for pool in pools) > _MOST_SLOTS:
        raise ValueError(f"expected at most {_MOST_SLOTS} slots")
    return pools


def _pool(text: str) -> Pool:
    if not (match := re.fullmatch(r"([1-9][0-9]{0,5})[xX]([1-9][0-9]{0,3})(\s.*)?", text)):
        raise ValueError("expected SLOTSxGPUS and perhaps a node selector, such as '2x8 pool=h100'")
    return Pool(int(match[1]), int(match[2]), selector(match[3] or ""), " ".join(text.split()))
