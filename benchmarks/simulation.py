"""Prints the tables of docs/simulation.md: `python -m benchmarks.simulation [TRACE_FOLDER]`."""

from collections.abc import Iterator
from dataclasses import astuple
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from defrag import settings
from defrag.simulation.engine import simulate
from defrag.simulation.fleet import Scheduler
from defrag.simulation.strategies import STRATEGIES
from defrag.simulation.trace import read_trace
from defrag.simulation.workload import HOUR, Catalogue, built_in, draw

NODES, SECONDS, SEEDS = 16, 48 * HOUR, (1, 2, 3)
LOADS, SWEPT_LOAD = (0.6, 0.85, 1.0), 0.85
SWEEP = {
    "min_pending": ("0", "10m"),
    "min_age": ("0", "1h"),
    "cool_down": ("0", "2h"),
    "max_evictions_per_hour": ("8",),
}
FIGURES = ("Gangs", "Never started", "Median", "p95", "Pod p95", "GPU use, %", "Evictions", "GPU-h lost")


def main(trace: Annotated[Path | None, typer.Argument()] = None) -> None:
    """Every figure is a mean over the seeds."""
    for catalogue in (built_in(), *([read_trace(trace)] if trace else [])):
        _head("Load", "Scheduler", "Strategy")
        for run in product(LOADS, Scheduler, STRATEGIES):
            _row(*run, *_means(catalogue, *run))
    _head("Setting")
    _row("The defaults", *_means(built_in(), SWEPT_LOAD, Scheduler.SPREAD, "defrag"))
    for name, values in SWEEP.items():
        for value in values:
            figures = _means(built_in(), SWEPT_LOAD, Scheduler.SPREAD, "defrag", **{name: value})
            _row(f"`--{settings.flag(name)} {value}`", *figures)


def _means(catalogue: Catalogue, load: float, scheduler: Scheduler, name: str, **flags: str) -> Iterator[str]:
    workloads = (draw(catalogue, NODES, load, SECONDS, seed) for seed in SEEDS)
    outcomes = (simulate(w, scheduler, STRATEGIES[name], settings.load(flags, {}, None)) for w in workloads)
    return (f"{fmean(figures):.1f}" for figures in zip(*map(astuple, outcomes), strict=True))


def _head(*columns: str) -> None:
    print()
    _row(*columns, *FIGURES)
    _row(*["---"] * len(columns), *["---:"] * len(FIGURES))


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
