"""Implements `defrag simulate`."""

import os
import sys
from collections.abc import Iterator
from dataclasses import asdict, astuple
from datetime import timedelta
from functools import partial
from itertools import groupby, product
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console, RenderableType
from rich.progress import Progress

from defrag import settings
from defrag.cli.options import Format, Output
from defrag.cli.terminal import show, table, text
from defrag.errors import InputError
from defrag.simulation import engine
from defrag.simulation.fleet import Scheduler
from defrag.simulation.plot import Outcomes, plot
from defrag.simulation.strategies import STRATEGIES
from defrag.simulation.trace import CREDIT, read_trace
from defrag.simulation.workload import Workload, built_in, draw

_HEADERS = (
    *("STRATEGY", "GANGS", "NEVER\nSTARTED", "GANG\nWAIT\nMEDIAN", "GANG\nWAIT\nP95", "POD\nWAIT\nP95"),
    *("GPU\nUSE %", "EVICTED", "GPU-H\nLOST"),
)


def _load(share: float) -> float:
    if not 0.1 <= share <= 1.5:
        raise typer.BadParameter("expected a share from 0.1 to 1.5")
    return share


def _duration(written: str) -> timedelta:
    try:
        span = settings.duration(written)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    if not timedelta(hours=1) <= span <= timedelta(days=30):
        raise typer.BadParameter("expected 1h to 30d")
    return span


def _svg(path: Path | None) -> Path | None:
    if path and not (path.suffix.lower() == ".svg" and path.parent.is_dir()):
        raise typer.BadParameter("expected FILE.svg, in a folder that exists")
    return path


def _setting(name: str) -> object:
    setting = settings.SETTINGS[name]
    metavar = setting.parse.__name__.removeprefix("positive_").upper()
    return typer.Option(help=f"{setting.help} Default: {setting.default}", metavar=metavar)


def simulate(
    trace: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help=f"Sample machines and pods from {CREDIT}.")
    ] = None,
    nodes: Annotated[int, typer.Option(min=2, max=500, help="The size of the cluster.")] = 32,
    load: Annotated[
        float, typer.Option(callback=_load, help="GPU time asked for, as a share of all: 0.1 to 1.5.")
    ] = 0.85,
    duration: Annotated[
        timedelta, typer.Option(parser=_duration, metavar="SPAN", help="Simulated time: 1h to 30d.")
    ] = "2d",  # type: ignore[assignment]
    seed: Annotated[int, typer.Option(min=0, help="Chooses the machines and the arrivals.")] = 1,
    picture: Annotated[
        Path | None,
        typer.Option("--plot", metavar="FILE.svg", dir_okay=False, callback=_svg, help="Also draw a plot."),
    ] = None,
    output: Output = Format.TABLE,
    min_pending: Annotated[str | None, _setting("min_pending")] = None,
    min_age: Annotated[str | None, _setting("min_age")] = None,
    max_evictions: Annotated[str | None, _setting("max_evictions")] = None,
    time_limit: Annotated[str | None, _setting("time_limit")] = None,
    cool_down: Annotated[str | None, _setting("cool_down")] = None,
    interval: Annotated[str | None, _setting("interval")] = None,
    max_evictions_per_hour: Annotated[str | None, _setting("max_evictions_per_hour")] = None,
    config: Annotated[
        Path | None, typer.Option(envvar="DEFRAG_CONFIG", help="A YAML file of settings.")
    ] = None,
) -> None:
    """Replay a workload with and without defragmentation. Needs no cluster."""
    flags = {
        "min_pending": min_pending,
        "min_age": min_age,
        "max_evictions": max_evictions,
        "time_limit": time_limit,
        "cool_down": cool_down,
        "interval": interval,
        "max_evictions_per_hour": max_evictions_per_hour,
    }
    given = settings.load(flags, os.environ, config)
    # A real cluster's namespaces and selectors would match nothing here.
    chosen = settings.Settings(**{name: getattr(given, name) for name in flags})
    seconds = int(duration.total_seconds())
    outcomes = _compare(draw(read_trace(trace) if trace else built_in(), nodes, load, seconds, seed), chosen)
    source = f"Sampled from {CREDIT}" if trace else "Built-in workload"
    caption = f"{source}: {nodes} nodes, load {load:g}, {settings.spoken(duration)}, seed {seed}"
    document = {
        "workload": {"source": source, "nodes": nodes, "load": load, "seconds": seconds, "seed": seed},
        "results": [
            {"scheduler": scheduler, "strategy": strategy} | _camel(asdict(outcome))
            for (scheduler, strategy), outcome in outcomes.items()
        ],
    }
    show(output, document, _view(outcomes, caption))
    if picture:
        try:
            picture.write_text(plot(outcomes, caption), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {picture}: {error.strerror}") from error


def _compare(workload: Workload, chosen: settings.Settings) -> Outcomes:
    runs = list(product(Scheduler, STRATEGIES))
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        advance = partial(
            progress.advance, progress.add_task("Simulating", total=len(runs) * workload.seconds)
        )
        return {
            (scheduler, name): engine.simulate(workload, scheduler, STRATEGIES[name], chosen, advance)
            for scheduler, name in runs
        }


def _camel(figures: dict[str, object]) -> dict[str, object]:
    return {name[0] + name.title().replace("_", "")[1:]: value for name, value in figures.items()}


def _view(outcomes: Outcomes, caption: str) -> Iterator[RenderableType]:
    yield text(caption, "bold")
    for scheduler, runs in groupby(outcomes.items(), key=lambda item: item[0][0]):
        rows = ((strategy, *astuple(outcome)) for (_, strategy), outcome in runs)
        yield from ("", text(f"Scheduler: {scheduler}"))
        yield table(_HEADERS, (["-" if cell is None else cell for cell in row] for row in rows))
    yield text("Waits are in minutes. A job that never started counts as waiting until the end.", "dim")
