"""Read the SQLite export of a report of Nsight Systems."""

import re
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ...settings import CAPTURE_RANGE
from .chrome import SavedOp
from .model import DeviceEvent, HostCall, Thread, Trace, kind_of_kernel

_PUSH_POP, _START_END, _DOMAIN = 59, 60, 75
_THREAD_BITS = 24  # the rest of a thread's global id is its process's
_OF_EMIT_NVTX = re.compile(r", (seq|op_id|sizes|input_op_ids) = .*")
"""``torch.autograd.profiler.emit_nvtx`` adds this to the name of each op and each ``record_function``."""
_COPIES = {1: "Memcpy HtoD", 2: "Memcpy DtoH", 8: "Memcpy DtoD", 10: "Memcpy PtoP"}

_Key = tuple[int, int]
"""This is a process id, and an id that is unique within that process."""


class _Event(NamedTuple):
    kind: int
    start: int
    end: int | None
    thread: int
    ending_thread: int | None
    domain: int
    name: str


class _Range(NamedTuple):
    start: int
    end: int
    thread: int | None
    """This is None if the range ended on another thread, so no kernel can be attributed to it."""
    name: str


def read(database: sqlite3.Connection) -> Trace:
    database.text_factory = lambda text: text.decode(errors="replace")
    trace, names, ranges = (
        Trace(),
        {row[0]: row[1] for row in _select(database, "StringIds", "id value")},
        _ranges(database),
    )
    for number, (start, end, thread_id, name) in enumerate(ranges):
        thread = Thread(None, number) if thread_id is None else _thread(thread_id)
        short = _OF_EMIT_NVTX.sub("", name)
        if short != name and ("::" in short or re.search(r"Backward\d*$", short)):
            trace.threads[thread].append(SavedOp(short, start, end, thread))
        else:
            trace.add_annotation(thread, short, start, end)
    calls = _select(database, "CUPTI_ACTIVITY_KIND_RUNTIME", "start end globalTid nameId correlationId")
    for start, end, thread_id, name_id, number in calls:
        thread = _thread(thread_id)
        trace.calls[thread.process][number] = HostCall(
            start, end, names.get(name_id, "").partition("_v")[0], thread
        )
    _add_device_events(trace, database, names, _around_captures(database, ranges))
    trace.boards = {index: str(name) for index, name in _select(database, "TARGET_INFO_GPU", "id name")}
    trace.finish()
    return trace


def _thread(global_id: int) -> Thread:
    return Thread((global_id >> _THREAD_BITS) % (1 << _THREAD_BITS), global_id)


def _add_device_events(
    trace: Trace, database: sqlite3.Connection, names: dict[int, str], captures: dict[_Key, list[_Range]]
) -> None:
    unplaced = 0
    for table, column in ("KERNEL", "demangledName"), ("MEMCPY", "copyKind"), ("MEMSET", "value"):
        columns = f"start end globalPid deviceId correlationId graphNodeId {column}"
        for start, end, process, device, number, node, detail in _select(
            database, f"CUPTI_ACTIVITY_KIND_{table}", columns
        ):
            if table == "MEMCPY":
                event = DeviceEvent(start, end, _COPIES.get(detail, "Memcpy"), "copy", device, number)
            else:
                name = names.get(detail, "kernel") if table == "KERNEL" else "Memset"
                event = DeviceEvent(start, end, name, kind_of_kernel(name), device, number)
            if (around := captures.get((process >> _THREAD_BITS, node))) is not None:
                event = event._replace(captured_in=tuple(each.name for each in reversed(around)))
            unplaced += bool(node) and around is None
            trace.device_events[_thread(process).process].append(event)
    if unplaced:
        trace.notes.append(
            f"{unplaced:,} kernels are from CUDA graphs whose capture is not in the report."
            " They count only for the ranges around the replay."
        )


def _select(database: sqlite3.Connection, name: str, columns: str) -> Iterator[tuple[Any, ...]]:
    """Yield these columns of a table, with 0 for NULL or a missing column.

    An export omits empty tables, and older releases of Nsight lack some columns.
    """
    present = {row[1] for row in database.execute(f"PRAGMA table_info({name})")}
    if present:
        fields = (f"IFNULL({column}, 0)" if column in present else "0" for column in columns.split())
        yield from database.execute(f"SELECT {', '.join(fields)} FROM {name}")


def _ranges(database: sqlite3.Connection) -> list[_Range]:
    if not database.execute("PRAGMA table_info(NVTX_EVENTS)").fetchone():
        return []
    rows = database.execute(
        "SELECT eventType, start, end, globalTid, endGlobalTid, domainId, COALESCE(value, text, '')"
        " FROM NVTX_EVENTS LEFT JOIN StringIds ON textId = id WHERE eventType IN (?, ?, ?)",
        (_PUSH_POP, _START_END, _DOMAIN),
    ).fetchall()
    rows = [_Event(*row) for row in rows]
    domains = {
        (row.thread >> _THREAD_BITS, row.domain): f"{row.name}:" for row in rows if row.kind == _DOMAIN
    }
    last = max((row.end or row.start for row in rows), default=0)  # for those that never ended
    return [
        _Range(
            start,
            last if end is None else end,
            thread if other_thread in (None, thread) else None,
            domains.get((thread >> _THREAD_BITS, domain), "") + name,
        )
        for kind, start, end, thread, other_thread, domain, name in rows
        if kind != _DOMAIN and name != CAPTURE_RANGE
    ]


def _around(ranges: list[_Range], calls: Iterable[tuple[int, ...]]) -> dict[_Key, list[_Range]]:
    """Map each (thread, start, end, id) call, by process and id, to its enclosing ranges, outermost last."""
    unopened, is_open = defaultdict[int | None, list[_Range]](list), defaultdict[int, list[_Range]](list)
    for each in sorted(ranges, key=lambda each: (-each.start, each.end)):
        unopened[each.thread].append(each)
    found = {}
    for thread, start, end, number in sorted(calls):
        while unopened[thread] and unopened[thread][-1].start <= start:
            is_open[thread].append(unopened[thread].pop())
        is_open[thread] = [each for each in is_open[thread] if each.end >= start]
        found[thread >> _THREAD_BITS, number] = [
            each for each in reversed(is_open[thread]) if each.end >= end
        ]
    return found


def _around_captures(database: sqlite3.Connection, ranges: list[_Range]) -> dict[_Key, list[_Range]]:
    """Map each CUDA graph node to the enclosing ranges that were opened during its capture.

    Instantiating or cloning a graph creates new nodes, which get the ranges of their source nodes.
    """
    events = list(
        _select(database, "CUDA_GRAPH_NODE_EVENTS", "globalTid start graphNodeId originalGraphNodeId")
    )
    sources = {(thread >> _THREAD_BITS, node): source for thread, _, node, source in events if source}
    made = [
        (thread, start, start, node)
        for thread, start, node, _ in events
        if (thread >> _THREAD_BITS, node) not in sources
    ]
    around, captures, found = _around(ranges, made), _captures(database), {}
    own = _around(captures, made)
    for thread, start, _, node in made:
        process = thread >> _THREAD_BITS
        # Autograd's threads launch into another thread's capture.
        holding = own[process, node] or [
            each
            for each in captures
            if (each.thread or 0) >> _THREAD_BITS == process and each.start <= start <= each.end
        ]
        if holding:
            began = min(each.start for each in holding)
            found[process, node] = [each for each in around[process, node] if each.start >= began]
    for thread, _, node, source in sorted(events, key=lambda event: event[1]):
        if (thread >> _THREAD_BITS, source) in found:
            found[thread >> _THREAD_BITS, node] = found[thread >> _THREAD_BITS, source]
    return found


def _captures(database: sqlite3.Connection) -> list[_Range]:
    """Return the CUDA graph captures, from runtime or driver calls. Those of conditional nodes are nested."""
    names = dict(database.execute("SELECT id, value FROM StringIds WHERE value GLOB 'cu*Stream*Capture*'"))
    calls = _select(database, "CUPTI_ACTIVITY_KIND_RUNTIME", "start globalTid nameId")
    found, begun = [], defaultdict[int, list[int]](list)
    for start, thread, name in sorted(call for call in calls if call[2] in names):
        if "BeginCapture" in names[name]:
            begun[thread].append(start)
        elif "EndCapture" in names[name] and begun[thread]:
            found.append(_Range(begun[thread].pop(), start, thread, "capture"))
    return found
