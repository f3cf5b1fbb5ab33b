"""Timing records as files."""

import dataclasses
import json
from collections.abc import Iterable
from typing import Any

from .. import files
from ..errors import InputError
from ..files import FilePath
from ..kinds import MAX_DEPTH, RangePath
from .rows import Record, Row
from .upgrading import upgraded

KIND = "timing"
FORMAT_VERSION = 4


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
    return record


def _problem_of(row: Row, known: set[RangePath]) -> str | None:
    # A model's shapes add a level to its path.
    if row.path in known or row.path[:-1] not in known or len(row.path) > 2 * MAX_DEPTH:
        return "twice, too deep or before its parent"
    if not 0 <= row.first_count <= row.count:
        return "with impossible counts"
    if list(row.samples_ms) != sorted(row.samples_ms) or len(row.samples_ms) > row.steady_count:
        return "with impossible samples"
    return None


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
