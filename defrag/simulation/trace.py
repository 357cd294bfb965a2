"""Reads Alibaba's cluster-trace-gpu-v2023 (Weng et al., "Beware of Fragmentation", USENIX ATC 2023)."""

import csv
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from defrag.errors import InputError
from defrag.settings.values import count
from defrag.simulation.workload import GANG_POD, LONGEST_LIFE, Catalogue, Sample, Size

NODES = "openb_node_list_gpu_node.csv"
PODS = "openb_pod_list_default.csv"
MOST_BYTES = 16 * 2**20
CREDIT = "Alibaba's cluster-trace-gpu-v2023 (Weng et al., USENIX ATC 2023)"

T = TypeVar("T")
Row = Mapping[str, str]


def read_trace(folder: Path) -> Catalogue:
    """Reads the machines, and the pods that ran with fewer GPUs than a gang. A shared GPU counts as whole."""
    machines = _read(folder / NODES, ("gpu", "cpu_milli", "memory_mib"), _machine)
    columns = ("num_gpu", "cpu_milli", "memory_mib", "qos", "scheduled_time", "deletion_time")
    return Catalogue(machines, _read(folder / PODS, columns, _pod))


def _machine(row: Row) -> Size | None:
    size = Size(*_numbers(row, "gpu", "cpu_milli", "memory_mib"))
    return size if size.gpus else None


def _pod(row: Row) -> Sample | None:
    size = Size(*_numbers(row, "num_gpu", "cpu_milli", "memory_mib"))
    if not (0 < size.gpus < GANG_POD.gpus and row["scheduled_time"]):
        return None
    start, end = _numbers(row, "scheduled_time", "deletion_time")
    if end < start:
        raise ValueError("deletion_time is before scheduled_time")
    return Sample(size, min(max(end - start, 1), LONGEST_LIFE), priority=int(row["qos"] != "BE"))


def _numbers(row: Row, *columns: str) -> list[int]:
    numbers = []
    for column in columns:
        try:
            numbers.append(count(row[column]))
        except ValueError as error:
            raise ValueError(f"{column} is {row[column][:20]!r}: {error}") from None
    return numbers


def _read(path: Path, columns: Sequence[str], parse: Callable[[Row], T | None]) -> list[T]:
    if not path.is_file():
        raise InputError(f"{path} is not a file; --trace takes the folder that holds {NODES} and {PODS}")
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES // 2**20} MiB")
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    rows = csv.DictReader(lines, restval="")
    try:
        if missing := [column for column in columns if column not in (rows.fieldnames or ())]:
            raise InputError(f"{path} has no column {', '.join(missing)}")
        found = [each for each in map(parse, rows) if each]
    except (ValueError, csv.Error) as error:
        raise InputError(f"{path}, line {rows.reader.line_num}: {error}") from error
    if not found:
        raise InputError(f"{path} has no usable row with GPUs")
    return found
