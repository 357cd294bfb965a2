"""Defines the shared options. Those for settings are made from `Settings`, so the two cannot drift."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from defrag import settings
from defrag.kube.files import read_files
from defrag.kube.objects import Resource
from defrag.kube.snapshot import Snapshot
from defrag.migration.in_flight import context_of
from defrag.migration.record import KINDS
from defrag.state.context import Context
from defrag.workloads.owners import declared

if TYPE_CHECKING:
    from defrag.kube.api import Api

_FLAGS_OF = {
    "all": ("all",),
    "slots": ("all", "nodes", "slots"),
    "plan": ("all", "nodes", "plan"),
    "report": ("all", "nodes", "plan", "slots"),
    "run": ("all", "nodes", "plan", "slots", "run"),
}


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    YAML = "yaml"


def _qualified(name: str | None) -> str | None:
    if name is not None and not (name.count("/") == 1 and all(name.split("/"))):
        raise typer.BadParameter("expected NAMESPACE/NAME")
    return name


Output = Annotated[Format, typer.Option("--output", "-o", help="The format of the result.")]
Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--file",
        "-f",
        metavar="PATH",
        help="Read a file, a folder or - (standard input) instead of the cluster.",
    ),
]
GangName = Annotated[
    str | None, typer.Option("--gang", metavar="NS/NAME", callback=_qualified, help="Only this gang.")
]


@dataclass(frozen=True)
class Invocation:
    """Every command is given one of these. It imports the Kubernetes client only to reach a cluster."""

    settings: settings.Settings
    kubeconfig: Path | None
    kube_context: str | None

    def connect(self) -> "Api":
        from defrag.kube.api import Api

        return Api(self.kubeconfig, self.kube_context)

    def snapshot(self, files: list[Path] | None, kinds: Sequence[type[Resource]] = ()) -> Snapshot:
        """It holds just these kinds, or else all that planning reads."""
        now, owners = datetime.now(UTC), declared(self.settings.owner_kinds)
        if files:
            return read_files(files, kinds, now) if kinds else read_files(files, KINDS, now, owners)
        from defrag.kube.live import read_cluster, read_with_owners

        api = self.connect()
        return read_cluster(api, kinds) if kinds else read_with_owners(api, KINDS, owners)

    def context(self, files: list[Path] | None) -> Context:
        return context_of(self.snapshot(files), self.settings)


def with_invocation(like: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replaces a command's first parameter with the cluster's options and the flags of its settings."""
    names = [name for name, setting in settings.SETTINGS.items() if setting.of in _FLAGS_OF[like]]

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def wrapper(
            *, kubeconfig: Path | None, kube_context: str | None, config: Path | None, **given: Any
        ) -> None:
            flags = {name: value for name in names if (value := given.pop(name)) != []}
            command(Invocation(settings.load(flags, os.environ, config), kubeconfig, kube_context), **given)

        own = list(inspect.signature(command).parameters.values())[1:]
        shared = [
            _option(
                "kubeconfig", Path, help="Default: KUBECONFIG, ~/.kube/config, or the pod's service account."
            ),
            _option("kube_context", str, "--context", help="The kubeconfig context."),
            _option("config", Path, envvar="DEFRAG_CONFIG", help="A YAML file of settings."),
        ]
        parameters = [*own, *shared, *map(_flag, names)]
        wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return wrapper

    return decorate


def _flag(name: str) -> inspect.Parameter:
    setting = settings.SETTINGS[name]
    if setting.parse is settings.switch:
        return _option(name, bool, help=setting.help, show_default=False, rich_help_panel=setting.topic)
    default = setting.default.replace(",", ", ")
    metavar = setting.parse.__name__.removeprefix("positive_").upper()
    return _option(
        name,
        list[str] if setting.separator else str,
        help=setting.help + (f" Default: {default}" if default else ""),
        metavar=metavar,
        rich_help_panel=setting.topic,
    )


def _option(name: str, kind: Any, *flags: str, **details: Any) -> inspect.Parameter:
    annotation = Annotated[kind | None, typer.Option(*flags, **details)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
