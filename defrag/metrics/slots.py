"""Turns a survey into gauges, and limits the number of their series."""

from collections import Counter
from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily

from defrag.capacity.survey import Pool, Survey
from defrag.capacity.topology import Domain

MOST_SERIES = 30_000

_PLACE = ("level", "domain", "resource", "view")
_AMOUNTS = {
    "defrag_gpus": "GPUs in the domain.",
    "defrag_gpus_used": "GPUs that bound pods hold and, in Kueue's view, those that it has promised.",
    "defrag_gpus_free": "GPUs that are neither used nor on an unavailable node.",
    "defrag_gpus_stranded": "Free GPUs on nodes that are partly in use.",
}


def gauges(survey: Survey, most_series: int = MOST_SERIES) -> list[GaugeMetricFamily]:
    """Takes the coarsest level first, and each whole or not at all, so that no sum over domains is short."""
    slots = GaugeMetricFamily("defrag_slots", "Free slots of so many GPUs.", labels=[*_PLACE, "size"])
    amounts = [GaugeMetricFamily(name, meaning, labels=_PLACE) for name, meaning in _AMOUNTS.items()]
    room, omitted = most_series, 0
    for pools in sorted(survey.pools.values(), key=len):
        needed = len(pools) * len(survey.views) * (len(survey.sizes) + len(amounts))
        if needed > room:
            omitted += needed
            continue
        room -= needed
        for name, pool in _named(pools):
            for view in survey.views:
                place, count = [pool.domain.level, name, pool.resource, view], pool.count(view)
                for size, free in count.slots.items():
                    slots.add_metric([*place, str(size)], free)
                values = (pool.total, count.taken, count.free, count.stranded)
                for gauge, value in zip(amounts, values, strict=True):
                    gauge.add_metric(place, value)
    meaning = "Series of slots and GPUs that are left out, because there would be too many."
    return [slots, *amounts, GaugeMetricFamily("defrag_omitted_series", meaning, omitted)]


def _named(pools: Sequence[Pool]) -> Iterator[tuple[str, Pool]]:
    """Two domains have the same path only if their nodes lack different wider labels."""
    paths = Counter(domain.path for domain in {pool.domain for pool in pools})
    for pool in pools:
        yield pool.domain.path if paths[pool.domain.path] == 1 else _in_full(pool.domain), pool


def _in_full(domain: Domain) -> str:
    return ",".join(f"{level}={value}" for level, value in (*domain.parents, (domain.level, domain.name)))
