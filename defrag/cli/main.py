"""Joins the commands into one program, and turns its failures into exit statuses.

Imports take longer than most commands do. So only the module of the command that was asked for is imported,
and all of it before the command starts, where no time limit pays for it.
"""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from defrag.errors import ClusterError, InputError, Interrupted
from defrag.text import printable

COMMANDS = {
    "slots": ("slots", "Count the free slots in each topology domain."),
    "plan": ("plan", "Print the migration plan of each waiting gang."),
    "explain": ("explain", "Say why a gang waits, or whether a pod may move."),
    "pinned": ("pinned", "Count the GPUs that may not move, and say what would free them."),
    "report": ("report", "Print one HTML page about the cluster."),
    "simulate": ("simulate", "Replay a workload with and without defragmentation."),
    "snapshot": ("snapshot", "Print what planning reads of the cluster, as a file for -f."),
    "check": ("check", "Say whether the cluster is ready for the daemon."),
    "run": ("run", "Carry plans out, on a schedule or once."),
    "status": ("control", "Show what the daemon is doing."),
    "approve": ("approval", "Let a proposed plan run."),
    "reject": ("approval", "Turn a proposed plan down."),
    "pause": ("control", "Start no new plan."),
    "resume": ("control", "Allow new plans again."),
    "release": ("control", "Cancel plans and free their nodes now."),
}
"""Each command is the function of its name in this module of `defrag.cli`, and has this line in `--help`."""


class _Command(TyperCommand):
    """Its help lists the options under their headings, which Typer does only when it draws boxes."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for each in self.get_params(ctx):
            if record := each.get_help_record(ctx):
                heading = getattr(each, "rich_help_panel", None) or f"{each.param_type_name.title()}s"
                sections.setdefault(heading, []).append(record)
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


def program(arguments: Sequence[str]) -> typer.Typer:
    """Returns a program that can run the command in these arguments, and only lists the others."""
    app = typer.Typer(
        no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    # No option before the command takes a value.
    asked = next((each for each in arguments if not each.startswith("-")), None)
    for name, (module, summary) in COMMANDS.items():
        command = _load(module, name) if name == asked else lambda: None
        app.command(name, cls=_Command, short_help=summary)(command)
    return app


def _load(module: str, name: str) -> Callable[..., None]:
    from defrag.cli import logs

    logs.configure()
    command: Callable[..., None] = getattr(import_module(f"defrag.cli.{module}"), name)
    return command


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("gpu-defrag"))
        raise typer.Exit


def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Opens room for waiting GPU gangs on Kubernetes, with the fewest evictions.

    Start with `defrag plan`. The commands down to `snapshot` change nothing, and need nothing installed.
    """


def main() -> None:
    # A large snapshot is millions of objects, which the collector would by default scan again and again.
    gc.set_threshold(1_000_000, 50, 50)
    atexit.register(gc.freeze)  # Nor need it scan them all once more as the process ends.
    # NumPy would start a busy thread for each core of the machine, whatever our CPU limit.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        program(sys.argv[1:])(prog_name="defrag")
    except Interrupted as error:
        sys.exit(f"defrag: {error}; the next run will finish or undo any plan that was under way")
    except (InputError, ClusterError) as error:
        print(f"defrag: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
