"""Each range's time on the host and on the device, from the SQLite export of a report of Nsight Systems."""

import dataclasses
import sqlite3
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

from ...settings import CAPTURE_RANGE

_PUSH_POP, _START_END, _DOMAIN = 59, 60, 75
_OPERATIONS = ("KERNEL", "MEMCPY", "MEMSET")
_THREAD_BITS = 24  # the rest of a thread's global id is its process's

_Key = tuple[int, int]
"""A process, and an id that is unique within it."""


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
    """None if it ended on another thread. Nsight projects no such range."""
    name: str


@dataclasses.dataclass
class RangeTimes:
    """In nanoseconds."""

    host: list[int] = dataclasses.field(default_factory=list)
    device: list[int] = dataclasses.field(default_factory=list)
    """For each instance and each replay: from the start of its first operation to the end of its last."""
    busy: int = 0
    operations: int = 0
    replayed: int = 0

    def add(self, other: "RangeTimes") -> None:
        self.host += other.host
        self.device += other.device
        self.busy += other.busy
        self.operations += other.operations
        self.replayed += other.replayed


class Report(NamedTuple):
    ranges: dict[str, RangeTimes]
    has_device_work: bool
    unplaced: int
    """Replayed operations whose capture the report does not hold."""


def read(database: sqlite3.Connection) -> Report:
    database.text_factory = lambda text: text.decode(errors="replace")
    ranges, found = _ranges(database), defaultdict[str, RangeTimes](RangeTimes)
    for each in ranges:
        found[each.name].host.append(each.end - each.start)
    operations = [
        row
        for kind in _OPERATIONS
        for row in _select(
            database, f"CUPTI_ACTIVITY_KIND_{kind}", "globalPid correlationId graphNodeId start end"
        )
    ]
    launched = {(process >> _THREAD_BITS, launch) for process, launch, *_ in operations}
    calls = _select(database, "CUPTI_ACTIVITY_KIND_RUNTIME", "globalTid start end correlationId")
    launching = [
        (thread, start, end, launch)
        for thread, start, end, launch in calls
        if (thread >> _THREAD_BITS, launch) in launched
    ]
    launches = _around(ranges, launching)
    captures = _around_captures(database, ranges)
    spans: dict[tuple[str, Hashable], tuple[int, int]] = {}
    unplaced = 0
    for process, launch, node, start, end in operations:
        process >>= _THREAD_BITS
        # A name that is open both at the capture and around the replay counts once.
        holders: dict[str, Hashable] = {
            each.name: (each, launch) for each in captures.get((process, node), ())
        }
        holders.update((each.name, each) for each in launches.get((process, launch), ()))
        unplaced += bool(node) and (process, node) not in captures
        for name, holder in holders.items():
            first, last = spans.get((name, holder), (start, end))
            spans[name, holder] = min(first, start), max(last, end)
            times = found[name]
            times.busy += end - start
            times.operations += 1
            times.replayed += bool(node)
    for (name, _), (first, last) in spans.items():
        found[name].device.append(last - first)
    return Report(dict(found), bool(operations), unplaced)


def _select(database: sqlite3.Connection, name: str, columns: str) -> Iterator[tuple[int, ...]]:
    """A table exists only if it has rows, and older releases lack some columns. NULL reads as 0."""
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
    """For calls of a thread, a start, an end and an id: the ranges around each, outermost last."""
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
    """For each node of a CUDA graph, the ranges around it that opened inside its capture.

    Instantiating or cloning a graph makes nodes that name their source.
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
    """The captures of CUDA graphs, through the runtime or the driver. A conditional node nests one."""
    names = dict(database.execute("SELECT id, value FROM StringIds WHERE value GLOB 'cu*Stream*Capture*'"))
    calls = _select(database, "CUPTI_ACTIVITY_KIND_RUNTIME", "start globalTid nameId")
    found, begun = [], defaultdict[int, list[int]](list)
    for start, thread, name in sorted(call for call in calls if call[2] in names):
        if "BeginCapture" in names[name]:
            begun[thread].append(start)
        elif "EndCapture" in names[name] and begun[thread]:
            found.append(_Range(begun[thread].pop(), start, thread, "capture"))
    return found
