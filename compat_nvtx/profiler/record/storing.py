"""Load, validate and save timing records."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from ...kinds import MAX_DEPTH, RangePath
from ...util import files
from ...util.errors import InputError
from ...util.files import FilePath
from .costs import Costs, Kernel
from .rows import Record, Row
from .upgrading import upgraded

KIND = "timing"
FORMAT_VERSION = 5


def load(path: FilePath) -> Record:
    return from_file(files.read_json(path))


def from_file(file: files.JsonFile) -> Record:
    version, content = file.versioned(KIND, FORMAT_VERSION)
    where = f"the damaged record {file.name}"
    record = upgraded(content, version, where)
    known: set[RangePath] = {()}
    for row in record.rows:
        if problem := _problem_of(row, known):
            raise InputError(f"{where} has the row {row.path!r:.60} {problem}")
        known.add(row.path)
    if record.costs is not None and _is_negative(_counts_of(record.costs)):
        raise InputError(f"{where} has negative counts")
    return record


def _problem_of(row: Row, known: set[RangePath]) -> str | None:
    # A model's shapes add a level to its path.
    if row.path in known or row.path[:-1] not in known or len(row.path) > 2 * MAX_DEPTH:
        return "twice, too deep or before its parent"
    if not 0 <= row.first_count <= row.count:
        return "with impossible counts"
    if list(row.samples_ms) != sorted(row.samples_ms) or len(row.samples_ms) > row.steady_count:
        return "with impossible samples"
    counts = [row.flops, row.bytes_moved, row.peak_bytes, *_counts_of_kernels(row.kernels or ())]
    if row.measured is not None:
        measured = row.measured
        counts += [
            measured.known_flops,
            measured.known_bytes,
            measured.calls_in_step,
            *_counts_of_kernels(measured.graphs),
        ]
    return "with negative counts" if _is_negative(counts) else None


def _counts_of_kernels(kernels: Iterable[Kernel]) -> list[float | None]:
    return [count for each in kernels for count in (each.count, each.flops, each.bytes_moved)]


def _counts_of(costs: Costs) -> list[float | None]:
    counts = _counts_of_kernels((*costs.kernels, *costs.graphs))
    if (memory := costs.memory) is not None:
        counts += [memory.peak.size, *(held.size for held in memory.holders)]
        counts.append(None if memory.growth is None else memory.growth.held.size)
    return counts


def _is_negative(counts: Iterable[float | None]) -> bool:
    return any(count is not None and count < 0 for count in counts)


def save_json(path: FilePath, record: Record) -> None:
    files.write_json(path, files.versioned(KIND, FORMAT_VERSION, dataclasses.asdict(record)), indent=None)


def save_csv(path: FilePath, record: Record) -> None:
    columns = [field.name for field in dataclasses.fields(Row) if field.repr and field.name != "path"]
    rows = (
        ["/".join(row.path), row.path[-1], len(row.path) - 1, *(getattr(row, column) for column in columns)]
        for row in record.rows
    )
    files.write_csv(path, ["path", "name", "depth", *columns], rows)


def chrome_trace(events: Iterable[dict[str, Any]]) -> str:
    lines = ",\n".join(map(json.dumps, events))
    return f'{{"displayTimeUnit": "ms", "traceEvents": [\n{lines}\n]}}\n'
