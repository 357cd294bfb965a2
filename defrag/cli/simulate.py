"""Implements `defrag simulate`."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, replace
from datetime import timedelta
from itertools import groupby
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console, RenderableType
from rich.progress import Progress

from defrag import settings
from defrag.cli.options import Format, Output
from defrag.cli.terminal import plural, printable, show, table, text
from defrag.errors import InputError
from defrag.kube.documents import label
from defrag.settings.values import duration_or_never
from defrag.simulation.advice import Advice, advise, figure
from defrag.simulation.comparison import Outcomes, compare
from defrag.simulation.history import MOST_DAYS, read_history
from defrag.simulation.plot import by_scheduler, plot
from defrag.simulation.replay import MACHINE, MOST_NODES, USUAL_LOAD, load_of, nodes_for, replay
from defrag.simulation.trace import CREDIT, read_trace
from defrag.simulation.workload import CHECKPOINT, PINNED_SHARE, Workload, built_in, draw

_HEADERS = (
    *("STRATEGY", "NEVER\nSTARTED", "GANG\nWAIT\nMEAN", "GANG\nWAIT\nMEDIAN", "GANG\nWAIT\nP95"),
    *("POD\nWAIT\nP95", "GPU\nUSE\n%", "EVICTED", "GPU-H\nLOST", "GPU-H\nWASTED"),
)
_NODES, _LOAD, _DURATION = 32, 0.85, timedelta(days=2)
_MOST_DRAWN_NODES, _LONGEST_DRAWN = 500, timedelta(days=30)
_SPANS = f"expected 1h to 30d, or to {MOST_DAYS}d with --jobs"


@dataclass(frozen=True)
class _Source:
    name: str
    workload: Workload
    load: float
    remarks: Sequence[str] = ()


def _load(share: float | None) -> float | None:
    if share is not None and not 0.1 <= share <= 1.5:
        raise typer.BadParameter("expected a share from 0.1 to 1.5")
    return share


def _share(share: float | None) -> float | None:
    if share is not None and not 0 <= share <= 1:
        raise typer.BadParameter("expected a share from 0 to 1")
    return share


def _duration(written: str) -> timedelta:
    try:
        span = settings.duration(written)
    except ValueError as error:
        raise typer.BadParameter(str(error)) from error
    if not timedelta(hours=1) <= span <= timedelta(days=MOST_DAYS):
        raise typer.BadParameter(_SPANS)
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
    jobs: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Replay these past jobs: submitted, duration and gpus, or sacct -P."
        ),
    ] = None,
    trace: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help=f"Sample machines and pods from {CREDIT}.")
    ] = None,
    nodes: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help=f"The size of the cluster. Default: {_NODES}, or with --jobs enough eight-GPU nodes.",
        ),
    ] = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(
            metavar="SPAN",
            help="How often jobs save their work, and say so. Default: 30m, or with --jobs never.",
        ),
    ] = None,
    pinned: Annotated[
        float | None,
        typer.Option(
            callback=_share,
            help=f"The share of small jobs that may not move. Default: {PINNED_SHARE}, or with --jobs 0.",
        ),
    ] = None,
    load: Annotated[
        float | None,
        typer.Option(
            callback=_load, help=f"GPU time to draw, as a share of all: 0.1 to 1.5. Default: {_LOAD}"
        ),
    ] = None,
    duration: Annotated[
        timedelta | None,
        typer.Option(
            parser=_duration,
            metavar="SPAN",
            help="Simulated time. Default: 2d, or with --jobs the whole file.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Chooses what is drawn, and the pinned jobs.")] = 1,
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
    loss_ratio: Annotated[str | None, _setting("loss_ratio")] = None,
    max_plans: Annotated[str | None, _setting("max_plans")] = None,
    config: Annotated[
        Path | None, typer.Option(envvar="DEFRAG_CONFIG", help="A YAML file of settings.")
    ] = None,
) -> None:
    """Replay a workload with and without defragmentation. Takes your own jobs, and needs no cluster."""
    flags = {
        "min_pending": min_pending,
        "min_age": min_age,
        "max_evictions": max_evictions,
        "time_limit": time_limit,
        "cool_down": cool_down,
        "interval": interval,
        "max_evictions_per_hour": max_evictions_per_hour,
        "loss_ratio": loss_ratio,
        "max_plans": max_plans,
    }
    given = settings.load(flags, os.environ, config)
    # A real cluster's namespaces and selectors would match nothing here.
    chosen = settings.Settings(**{name: getattr(given, name) for name in flags})
    saves = _checkpoint(checkpoint, None if jobs else CHECKPOINT)
    if jobs and (trace or load):
        raise InputError("--jobs replays the jobs as they came, so it takes neither --trace nor --load")
    if jobs:
        source = _replayed(jobs, nodes, duration, pinned or 0, seed)
    else:
        pinned = PINNED_SHARE if pinned is None else pinned
        source = _drawn(trace, nodes or _NODES, load or _LOAD, duration or _DURATION, pinned, seed)
    workload = replace(source.workload, checkpoint=saves)
    outcomes = _compare(workload, chosen)
    advice, caption = (
        list(advise(workload, outcomes, chosen)),
        _caption(source, saves, seed if pinned or not jobs else None),
    )
    document = {
        "workload": {
            "source": source.name,
            "nodes": len(workload.machines),
            "load": source.load,
            "seconds": workload.seconds,
            "seed": seed,
            "jobs": len(workload.jobs),
            "checkpointSeconds": None if saves is None else saves.total_seconds(),
        },
        "remarks": source.remarks,
        "results": [
            {"scheduler": scheduler, "strategy": strategy} | _camel(asdict(outcome))
            for (scheduler, strategy), outcome in outcomes.items()
        ],
        "advice": list(map(asdict, advice)),
    }
    show(output, document, _view(caption, source.remarks, outcomes, advice))
    if picture:
        try:
            picture.write_text(plot(by_scheduler(outcomes), printable(caption)), encoding="utf-8")
        except OSError as error:
            raise InputError(f"cannot write {picture}: {error.strerror}") from error


def _checkpoint(written: str | None, default: timedelta | None) -> timedelta | None:
    try:
        return default if written is None else duration_or_never(written)
    except ValueError as error:
        raise InputError(f"--checkpoint: {written!r}: {error}, or never") from error


def _drawn(trace: Path | None, nodes: int, load: float, span: timedelta, pinned: float, seed: int) -> _Source:
    if not 2 <= nodes <= _MOST_DRAWN_NODES:
        raise InputError(f"--nodes: expected 2 to {_MOST_DRAWN_NODES}, or 1 to {MOST_NODES:,} with --jobs")
    if span > _LONGEST_DRAWN:
        raise InputError(f"--duration: {_SPANS}")
    catalogue = read_trace(trace) if trace else built_in()
    workload = draw(catalogue, nodes, load, int(span.total_seconds()), seed, pinned)
    return _Source(f"Sampled from {CREDIT}" if trace else "Built-in workload", workload, load)


def _replayed(path: Path, nodes: int | None, span: timedelta | None, pinned: float, seed: int) -> _Source:
    if nodes and nodes > MOST_NODES:
        raise InputError(f"--nodes: expected at most {MOST_NODES:,}")
    history, seconds = read_history(path), int(span.total_seconds()) if span else None
    past = [job for job in history.jobs if seconds is None or job.submitted < seconds]
    remarks = list(history.remarks)
    if later := len(history.jobs) - len(past):
        remarks.append(f"Left out {plural(later, 'job')} submitted after --duration.")
    if not nodes:
        nodes = nodes_for(past, seconds)
        remarks.append(
            f"Assumed {plural(nodes, 'node')}: enough for the largest job, and for a load of {USUAL_LOAD}. "
            f"Waits depend on this, so give --nodes: your GPUs divided by {MACHINE.gpus}."
        )
    workload = replay(past, nodes, seconds, pinned, seed)
    if too_large := len(past) - len(workload.jobs):
        remarks.append(
            f"Left out {plural(too_large, 'job')} larger than the cluster's {workload.gpus:,} GPUs; "
            f"the largest has {max(job.gpus for job in past):,}."
        )
    if (load := load_of(workload)) > 1:
        remarks.append(
            f"The jobs ask for {load:.0%} of the cluster's GPU time, so they wait for lack of GPUs, "
            "which no strategy adds. Check --nodes."
        )
    return _Source(
        f"{plural(len(workload.jobs), 'job')} of {label(Path(path.name))}", workload, round(load, 2), remarks
    )


def _caption(source: _Source, checkpoint: timedelta | None, seed: int | None) -> str:
    facts = (
        plural(len(source.workload.machines), "node"),
        f"load {source.load:g}",
        settings.spoken(timedelta(seconds=source.workload.seconds)),
        "no checkpoints" if checkpoint is None else f"checkpoints every {settings.spoken(checkpoint)}",
        *([] if seed is None else [f"seed {seed}"]),
    )
    return f"{source.name}: {', '.join(facts)}"


def _compare(workload: Workload, chosen: settings.Settings) -> Outcomes:
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Simulating", total=1)
        return compare(
            workload, chosen, lambda doing, share: progress.update(task, description=doing, completed=share)
        )


def _camel(figures: dict[str, object]) -> dict[str, object]:
    return {name[0] + name.title().replace("_", "")[1:]: value for name, value in figures.items()}


def _cell(value: float | None) -> str:
    return "-" if value is None else figure(value)


def _view(
    caption: str, remarks: Sequence[str], outcomes: Outcomes, advice: Sequence[Advice]
) -> Iterator[RenderableType]:
    yield text(caption, "bold")
    yield from map(text, remarks)
    for scheduler, runs in groupby(outcomes.items(), key=lambda item: item[0][0]):
        rows = ((strategy, *map(_cell, astuple(outcome)[1:])) for (_, strategy), outcome in runs)
        grid = table(_HEADERS, rows)
        grid.padding = (0, 1, 0, 0)  # With wider gaps, 80 columns would break the numbers.
        yield from ("", text(f"Scheduler: {scheduler}"), grid)
    gangs = plural(next(iter(outcomes.values())).gangs, "gang")
    yield text(
        f"{gangs}, of 8 GPUs or more. Waits are in minutes. Waste is GPUs x wait, plus lost work.", "dim"
    )
    if any(outcome.gangs_never_started for outcome in outcomes.values()):
        yield text("A job that never started counts as waiting until the end.", "dim")
    for each in advice:
        yield from ("", text(each.text))
