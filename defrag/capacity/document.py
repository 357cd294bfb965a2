"""Writes a survey as the JSON that scripts read."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from defrag.capacity.stock import View
from defrag.capacity.survey import Pool, Survey


def document(survey: Survey) -> dict[str, Any]:
    pools = [pool for level in survey.pools.values() for pool in level]
    return {
        "version": 1,
        "slots": [row for pool in pools for view in survey.views for row in _slots(pool, view)],
        "domains": [_use(pool, view) for pool in pools for view in survey.views],
        "promises": [asdict(pledge) for pledge in survey.pledges],
    }


def _place(pool: Pool) -> dict[str, Any]:
    domain = pool.domain
    return {
        "level": domain.level,
        "domain": domain.name,
        "parents": dict(domain.parents),
        "resource": pool.resource,
    }


def _slots(pool: Pool, view: View) -> Iterator[dict[str, Any]]:
    unpromised = pool.count(View.SCHEDULER).slots
    by_model = {model: pool.count(view, model).slots for model in pool.models}
    for size, count in pool.count(view).slots.items():
        yield _place(pool) | {
            "size": size,
            "view": view,
            "count": count,
            "models": {model: slots[size] for model, slots in by_model.items()},
            "workloads": list(pool.workloads) if count != unpromised[size] else [],
        }


def _use(pool: Pool, view: View) -> dict[str, Any]:
    count = pool.count(view)
    return _place(pool) | {
        "view": view,
        "nodes": len(pool.stocks),
        "gpus": pool.total,
        "used": count.taken,
        "free": count.free,
        "stranded": count.stranded,
        "unavailable": pool.total - count.taken - count.free,
    }
