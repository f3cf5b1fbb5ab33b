"""Run a program under Nsight Systems and read back what it recorded."""

import contextlib
import dataclasses
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from tests.support import processes

MARK, PUSH_POP, START_END, CATEGORY_NAME, DOMAIN_NAME = 34, 59, 60, 33, 75


@dataclasses.dataclass
class Event:
    name: str
    kind: int
    start: int
    end: int | None
    thread: int
    domain: str | None
    category: str | int | None
    color: int | None
    payload: float | None
    path: tuple = ()
    """The names of the enclosing push/pop ranges of the thread, then this one's."""

    @property
    def milliseconds(self):
        return (self.end - self.start) / 1e6

    def contains(self, other):
        return self.start <= other.start and (other.end or other.start) <= self.end


@contextlib.contextmanager
def profile(*arguments, trace="nvtx", **settings):
    """The SQLite export of a run of Python with ``arguments``."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.nsys-rep")
        prefix = ["nsys", "profile", "-t", trace, "-s", "none", "--cpuctxsw=none", "-o", str(report)]
        processes.run(*arguments, prefix=prefix, **{"on": True, **settings})
        with export(report) as database:
            yield database


def export(report):
    database = report.with_suffix(".export")
    subprocess.run(
        ["nsys", "export", "-t", "sqlite", "-o", database, report], check=True, capture_output=True
    )
    return contextlib.closing(sqlite3.connect(database))


def record(*arguments, **settings):
    with profile(*arguments, **settings) as database:
        return read_events(database)


def read_events(database):
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'NVTX_EVENTS'").fetchone():
        return []
    rows = database.execute(
        "SELECT COALESCE(text, value), eventType, start, end, globalTid, domainId, category, color,"
        " COALESCE(int64Value, doubleValue)"
        " FROM NVTX_EVENTS LEFT JOIN StringIds ON textId = id ORDER BY start, end DESC"
    ).fetchall()
    domains = {row[5]: row[0] for row in rows if row[1] == DOMAIN_NAME}
    categories = {row[5:7]: row[0] for row in rows if row[1] == CATEGORY_NAME}
    events, stacks = [], {}
    for row in rows:
        if row[1] in (MARK, PUSH_POP, START_END):
            event = Event(*row[:5], domains.get(row[5]), categories.get(row[5:7], row[6]), *row[7:])
            stack = stacks.setdefault(event.thread, [])
            stack[:] = [outer for outer in stack if outer.end is None or outer.end > event.start]
            event.path = (*(outer.name for outer in stack), event.name)
            if event.kind == PUSH_POP:
                stack.append(event)
            events.append(event)
    return events


def record_scenarios(file, *names, **settings):
    """Run the scenarios of tests/scenarios/``file`` in one process, and return each one's events."""
    found, current = {}, []
    for event in record(processes.TESTS / "scenarios" / file, *names, **settings):
        if event.name.startswith("scenario: "):
            assert len(event.path) == 1, f"{event.path[:-1]} was still open at {event.name}"
            current = found[event.name.removeprefix("scenario: ")] = []
        else:
            current.append(event)
    return found


def paths(events):
    return ["/".join(event.path) for event in events]
