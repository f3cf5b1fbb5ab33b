"""Timing as files. Each writer returns the path that it wrote, which under torchrun holds the rank."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import files
from ..blanking import blanked_line
from ..errors import InputError
from ..files import FilePath
from ..listeners.totals.recorder import recorder
from ..listeners.totals.tree import MAX_DEPTH
from ..records import from_json
from .control import snapshot, warn_if_off, whole_record
from .processes import describe_process, rank, with_tag
from .rows import Record, Row, completed
from .sources import with_sources

_KIND = "timing"
FORMAT_VERSION = 4


def write_json(path: FilePath) -> Path:
    """The rows as versioned JSON, for ``read_json``.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.write_json("times.json").name
    'times.json'
    """
    path = with_tag(path, "rank", rank())
    save_json(path, whole_record())
    return path


def save_json(path: FilePath, record: Record) -> None:
    files.write_json(path, files.versioned(_KIND, FORMAT_VERSION, dataclasses.asdict(record)), indent=None)


def read_json(path: FilePath) -> list[Row]:
    """The rows of a file of ``write_json``.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.read_json(timing.write_json("times.json")) == timing.report()
    True
    """
    return list(read_record(path).rows)


def read_record(path: FilePath) -> Record:
    where = f"the damaged record {os.fspath(path)}"
    content = files.read_versioned(path, _KIND, FORMAT_VERSION)
    short_files = _take_short_files(content)
    record = from_json(Record, content, where)
    if short_files:
        texts = {each.line: blanked_line(each.text) for each in record.costs.sources} if record.costs else {}
        record = with_sources(
            record,
            lambda file: short_files.get(file) or PureWindowsPath(file).name,
            lambda line: texts.get(line, ""),
        )
    known: set[tuple[str, ...]] = {()}
    for row in record.rows:
        if row.path in known or row.path[:-1] not in known or len(row.path) > 2 * MAX_DEPTH:
            raise InputError(f"{where} has the row {row.path!r:.60} twice, too deep or before its parent")
        if not 0 <= row.first_count <= row.count:
            raise InputError(f"{where} has impossible counts in the row {row.path!r:.60}")
        if (
            list(row.samples_ms) != sorted(row.samples_ms)
            or len(row.samples_ms) > row.count - row.first_count
        ):
            raise InputError(f"{where} has impossible samples in the row {row.path!r:.60}")
        known.add(row.path)
    return dataclasses.replace(record, rows=completed(record.rows))


def _take_short_files(content: dict[str, Any]) -> dict[str, str]:
    """Version 3 names each line twice: by its file's full path, and by a short one."""
    costs, found = content.get("costs"), {}
    if isinstance(costs, dict) and isinstance(costs.get("sources"), list):
        for source in costs["sources"]:
            if isinstance(source, dict) and "short" in source:
                found[str(source.get("line")).rpartition(":")[0]] = str(source.pop("short")).rpartition(":")[
                    0
                ]
    return found


def write_csv(path: FilePath) -> Path:
    """The rows as CSV.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.write_csv("times.csv").read_text().startswith("path,name,depth")
    True
    """
    path = with_tag(path, "rank", rank())
    save_csv(path, snapshot())
    return path


def save_csv(path: FilePath, record: Record) -> None:
    columns = [field.name for field in dataclasses.fields(Row)[1:] if field.repr]
    rows = (
        ["/".join(row.path), row.path[-1], len(row.path) - 1, *(getattr(row, column) for column in columns)]
        for row in record.rows
    )
    files.write_csv(path, ["path", "name", "depth", *columns], rows)


def write_trace(path: FilePath) -> Path:
    """The latest calls in Chrome's trace format, which Perfetto opens.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.write_trace("trace.json").name
    'trace.json'
    """
    path = with_tag(path, "rank", rank())
    warn_if_off()
    files.write_atomically(path, trace_text(trace_events() if recorder.has_been_on else ()))
    return path


def trace_text(events: Iterable[dict[str, Any]]) -> str:
    lines = ",\n".join(map(json.dumps, events))
    return f'{{"displayTimeUnit": "ms", "traceEvents": [\n{lines}\n]}}\n'


def trace_events() -> Iterator[dict[str, Any]]:
    recorder.catch_up()
    calls, process = recorder.timeline.latest(), os.getpid()
    name = describe_process() or "compat_nvtx"
    if len(calls) == recorder.timeline.limit:
        name += f" (the latest {len(calls):,} calls)"
    yield {"ph": "M", "name": "process_name", "pid": process, "tid": 0, "args": {"name": name}}
    for number, (name, start, end, thread, on_device) in enumerate(calls):
        event = {"name": name, "cat": "range", "pid": process, "tid": thread or 0, "ts": start / 1e3}
        if on_device is not None:
            event["args"] = {"device_ms": on_device / 1e6}
        if thread is not None:
            yield event | {"ph": "X", "dur": (end - start) / 1e3}
        else:
            event["id2"] = {"local": hex(number)}
            yield event | {"ph": "b"}
            yield event | {"ph": "e", "ts": end / 1e3}
