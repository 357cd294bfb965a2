"""Prepares the tables of slots."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from defrag.capacity.stock import View
from defrag.capacity.survey import Count, Pool, Survey


@dataclass(frozen=True)
class Row:
    pool: Pool
    counts: Mapping[View, Count]
    """Kueue's view is present only where it differs."""


def slot_tables(counted: Survey) -> dict[str, Sequence[Row]]:
    """Each level's table starts with the rows whose views differ, and then the most fragmented."""
    return {
        level: sorted(map(_row, pools), key=lambda r: (-len(r.counts), -r.counts[View.SCHEDULER].stranded))
        for level, pools in counted.pools.items()
        if pools
    }


def _row(pool: Pool) -> Row:
    counts = {View.SCHEDULER: pool.count(View.SCHEDULER)}
    if pool.workloads and (promised := pool.count(View.KUEUE)) != counts[View.SCHEDULER]:
        counts[View.KUEUE] = promised
    return Row(pool, counts)
