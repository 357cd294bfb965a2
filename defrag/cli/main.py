"""The commands."""

import sys
from importlib.metadata import version
from itertools import chain
from typing import Annotated

import typer

from defrag.cli import logs, plans
from defrag.cli.options import Files, Format, GangName, Invocation, Output, with_invocation
from defrag.cli.terminal import printable, show
from defrag.daemon.cycle import Cycle
from defrag.daemon.loop import serve
from defrag.errors import ClusterError, InputError
from defrag.policy.decide import decide
from defrag.policy.situation import Situation
from defrag.policy.waiting import select

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)


def _print_version(asked: bool) -> None:
    if asked:
        print(version("gpu-defrag"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Opens room for waiting GPU gangs on Kubernetes, with the fewest evictions."""
    logs.configure()


@app.command()
@with_invocation(lambda setting: not setting.daemon_only)
def plan(
    invocation: Invocation, files: Files = None, gang: GangName = None, output: Output = Format.TABLE
) -> None:
    """Print the migration plan of each waiting gang. Writes nothing."""
    situation = Situation(invocation.snapshot(files), invocation.settings)
    decisions = list(decide(situation, select(situation, gang)))
    show(output, plans.document(decisions), plans.view(decisions, gang))


@app.command()
@with_invocation(lambda setting: True)
def run(
    invocation: Invocation,
    once: Annotated[bool, typer.Option("--once", help="One cycle, carried through to the end.")] = False,
    gang: GangName = None,
    output: Output = Format.TABLE,
) -> None:
    """Carry plans out, on a schedule or once. Evicts pods, unless --dry-run is given."""
    if not once:
        if gang:
            raise InputError("--gang needs --once")
        serve(invocation.connect(), invocation.settings)
        return
    cycle = Cycle(invocation.connect(), invocation.settings, gang)
    cycle.run()
    decisions = list(cycle.decisions.values())
    document = plans.document(decisions) | {
        "migrations": [plans.migration_entry(p) for p in cycle.migrations]
    }
    show(output, document, chain(plans.view(decisions, gang), plans.migrations_view(cycle.migrations)))
    if any(migration.failed for migration in cycle.migrations):
        raise typer.Exit(1)


def main() -> None:
    try:
        app(prog_name="defrag")
    except (InputError, ClusterError) as error:
        print(f"defrag: {printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
