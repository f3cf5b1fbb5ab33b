"""Export timings to files. Each writer returns the path it wrote, which includes the rank under torchrun."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...util import files
from ...util.files import FilePath
from ..launcher import processes
from ..record import storing
from ..record.rows import Row
from . import process
from .control import warn_if_off
from .session import Session, sessions
from .snapshot import snapshot, whole_record
from .totals.timeline import MAX_CALLS


def _own_path(path: FilePath) -> Path:
    warn_if_off()
    return processes.with_tag(path, "rank", process.rank())


def write_json(path: FilePath) -> Path:
    """Write the rows as versioned JSON for ``read_json``, and return the path that was written.

    Args:
        path: The output file. In a distributed job, the rank is inserted before the suffix.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.write_json("times.json").name
    'times.json'
    """
    path = _own_path(path)
    storing.save_json(path, whole_record(sessions.current))
    return path


def read_json(path: FilePath) -> list[Row]:
    """Return the rows stored in a file.

    Args:
        path: A file from ``write_json``, or a Chrome trace from ``torch.profiler``.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.read_json(timing.write_json("times.json")) == timing.report()
    True
    """
    from ..timeline.opening import read_record  # a job that only times needs no reader of traces

    return list(read_record(path).rows)


def write_csv(path: FilePath) -> Path:
    """Write the rows as CSV, and return the path that was written.

    Args:
        path: The output file. In a distributed job, the rank is inserted before the suffix.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.write_csv("times.csv").read_text().startswith("path,name,depth")
    True
    """
    path = _own_path(path)
    storing.save_csv(path, snapshot(sessions.current))
    return path


def write_trace(path: FilePath) -> Path:
    """Write the latest calls as a Chrome trace for Perfetto, and return the path that was written.

    Args:
        path: The output file. In a distributed job, the rank is inserted before the suffix.

    >>> from compat_nvtx import NVTXRangeDecorator, timing
    >>> with NVTXRangeDecorator("work"):
    ...     pass
    >>> timing.write_trace("trace.json").name
    'trace.json'
    """
    path = _own_path(path)
    session = sessions.current
    files.write_atomically(path, trace_text(session) if session.has_been_on else storing.chrome_trace([]))
    return path


def trace_text(session: Session) -> str:
    session.catch_up()
    return storing.chrome_trace(_trace_events(session, session.timeline.limit))


def interim_trace_text(session: Session) -> str:
    """Return a trace that is short enough to save every few seconds, without waiting for a device."""
    return storing.chrome_trace(_trace_events(session, MAX_CALLS))


def _trace_events(session: Session, limit: int) -> Iterator[dict[str, Any]]:
    calls, pid = session.timeline.latest(limit), os.getpid()
    name = processes.name_of_process(process.rank(), processes.worker()) or "compat_nvtx"
    if len(calls) == limit:
        name += f" (the latest {len(calls):,} calls)"
    yield {"ph": "M", "name": "process_name", "pid": pid, "tid": 0, "args": {"name": name}}
    for number, (name, start, end, thread, on_device) in enumerate(calls):
        event = {"name": name, "cat": "range", "pid": pid, "tid": thread or 0, "ts": start / 1e3}
        if on_device is not None:
            event["args"] = {"device_ms": on_device / 1e6}
        if thread is not None:
            yield event | {"ph": "X", "dur": (end - start) / 1e3}
        else:
            event["id2"] = {"local": hex(number)}
            yield event | {"ph": "b"}
            yield event | {"ph": "e", "ts": end / 1e3}
