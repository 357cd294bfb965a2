"""Writes results to standard output. Text from the cluster stays text: never markup, never a control code."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import yaml
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from defrag.cli.options import Format
from defrag.text import plural as plural
from defrag.text import printable as printable

WIDTH = 100


def text(content: object, style: str = "") -> Text:
    return Text(printable(str(content)), style, overflow="fold")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    grid = Table(box=None, pad_edge=False, header_style="dim", show_header=any(headers))
    cells = [[cell if isinstance(cell, Text) else text(cell) for cell in row] for row in rows]
    # The first column names the row's subject, which people copy. It folds only rather than hide the others.
    copyable = all(len(row[0]) <= WIDTH // 2 for row in cells)
    for index, header in enumerate(headers):
        grid.add_column(header, overflow="fold", no_wrap=copyable and index == 0)
    for row in cells:
        grid.add_row(*row)
    return grid


def indented(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)


def show(output: Format, document: object, view: Iterable[RenderableType]) -> None:
    if output is Format.JSON:
        print(json.dumps(document, indent=2))
    elif output is Format.YAML:
        print(yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False), end="")
    else:
        console = Console(highlight=False, markup=False, emoji=False)
        console.width = min(console.width, WIDTH) if sys.stdout.isatty() else WIDTH
        with console.capture() as captured:
            for part in view:
                console.print(part)
        sys.stdout.writelines(f"{line.rstrip()}\n" for line in captured.get().splitlines())


@contextmanager
def progress(first: str) -> Iterator[Callable[[str], None]]:
    """Shows a spinner and the time taken, if standard error is a terminal. Yields a way to say more."""
    columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(
        *columns, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as shown:
        task = shown.add_task(first)
        yield lambda doing: shown.update(task, description=doing)
