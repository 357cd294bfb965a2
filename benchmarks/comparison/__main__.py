"""Runs gpu-defrag, KAI's consolidation and the descheduler on one live scenario, and prints a table."""

import argparse
import os
import tempfile
from pathlib import Path

from benchmarks.comparison.contenders import CONTENDERS
from benchmarks.comparison.run import run
from benchmarks.comparison.scenario import GANGS, Service, draw

_COLUMNS = (
    *("Seed", "Contender", "Gangs started", "Seconds to start", "Gang pods", "Evictions", "Budgets broken"),
    *("Fewest ready", "Services down", "GPU-hours lost", "Left waiting", "Load"),
)


def cells(result, workloads):
    wanted = {each.name: len(each.homes) for each in workloads if isinstance(each, Service)}
    fewest = result.fewest_ready
    worst = min(wanted, key=lambda name: (fewest[name] / wanted[name], -wanted[name]))
    return (
        len(result.started),
        ", ".join(f"{result.started[gang]:.0f}" if gang in result.started else "-" for gang in GANGS),
        *(
            result.gang_pods,
            result.stopped,
            len(result.broken_budgets),
            f"{fewest[worst]} of {wanted[worst]}",
        ),
        *(list(fewest.values()).count(0), f"{result.gpu_hours_lost:.1f}", result.left_waiting),
    )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.comparison", description=__doc__)
    parser.add_argument("contenders", nargs="*", metavar="CONTENDER", help=", ".join(CONTENDERS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3], metavar="SEED")
    parser.add_argument("--seconds", type=float, default=90, help="the longest that a run lasts")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the logs in this new folder")
    options = parser.parse_args()
    names = list(dict.fromkeys(options.contenders or CONTENDERS))
    for name in names:
        if name not in CONTENDERS:
            parser.error(f"unknown contender {name}; choose from {', '.join(CONTENDERS)}")
        if unset := [variable for variable in CONTENDERS[name].NEEDS if variable not in os.environ]:
            parser.error(f"{name} needs {', '.join(unset)} to be set")
    if options.keep and options.keep.exists():
        parser.error(f"{options.keep} exists")
    _print_row(_COLUMNS)
    _print_row(["---"] * len(_COLUMNS))
    with tempfile.TemporaryDirectory() as scratch:
        for seed in dict.fromkeys(options.seeds):
            for name in names:
                folder, workloads = (options.keep or Path(scratch)).resolve() / f"{seed}-{name}", draw(seed)
                result = run(CONTENDERS[name], workloads, options.seconds, folder)
                _print_row([seed, name, *cells(result, workloads), f"{os.getloadavg()[0]:.1f}"])


def _print_row(values):
    print("|", " | ".join(map(str, values)), "|", flush=True)


if __name__ == "__main__":
    main()
