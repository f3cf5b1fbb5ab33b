"""Run a program under Nsight Systems and read back what it recorded."""

import contextlib
import sqlite3
import subprocess
import tempfile
from pathlib import Path

from . import processes
from .events import MARK, PUSH_POP, START_END, Event, with_paths

CATEGORY_NAME, DOMAIN_NAME = 33, 75


@contextlib.contextmanager
def profile(*arguments, trace="nvtx", options=(), **settings):
    """The SQLite export of a run of Python with ``arguments``."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.nsys-rep")
        prefix = [
            "nsys",
            "profile",
            "-t",
            trace,
            "-s",
            "none",
            "--cpuctxsw=none",
            "-o",
            str(report),
            *options,
        ]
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
    return with_paths(
        [
            Event(*row[:5], domains.get(row[5]), categories.get(row[5:7], row[6]), *row[7:])
            for row in rows
            if row[1] in (MARK, PUSH_POP, START_END)
        ]
    )
