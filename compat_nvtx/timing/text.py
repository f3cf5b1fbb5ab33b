"""Timing rows as a table."""

from collections import Counter
from collections.abc import Sequence
from typing import Protocol, TextIO, TypeVar

from ..listeners.totals import Path
from ..listeners.tree import MAX_DEPTH, MAX_PATHS, OVERFLOW
from ..tables import duration, table
from .rows import Record, Row

MAX_SIBLINGS_SHOWN = 200
_MAX_NAME_SHOWN = 72
_BAR_WIDTH = 10
CLOCKS = {"cpu": "CPU (monotonic)", "cuda": "CUDA events"}


class _HasPath(Protocol):
    @property
    def path(self) -> Path: ...


T = TypeVar("T", bound=_HasPath)


def milliseconds(value: float | None) -> str:
    return duration(None if value is None else value / 1e3)


def indented(path: Path) -> str:
    name = path[-1] if len(path[-1]) <= _MAX_NAME_SHOWN else path[-1][: _MAX_NAME_SHOWN - 3] + "..."
    return "  " * (len(path) - 1) + name


def shorten(rows: Sequence[T]) -> tuple[list[T], list[str]]:
    """The rows to print, and a note if they are not all."""
    siblings: Counter[Path] = Counter()
    shown: dict[Path, T] = {}
    for row in rows:
        parent = row.path[:-1]
        siblings[parent] += 1
        if (not parent or parent in shown) and (
            siblings[parent] <= MAX_SIBLINGS_SHOWN or row.path[-1] == OVERFLOW
        ):
            shown[row.path] = row
    hidden = len(rows) - len(shown)
    note = f"{hidden:,} more rows, past {MAX_SIBLINGS_SHOWN} under one parent, are in report() and the files."
    return list(shown.values()), [note] if hidden else []


def _cells(row: Row) -> list[object]:
    times = (row.total_ms, row.self_ms, row.mean_ms, row.median_ms, row.p95_ms)
    first = [
        milliseconds(row.first_ms if row.first_count else None),
        f"({row.first_count})" * (row.first_count > 1),
    ]
    return [
        indented(row.path),
        f"{row.count:,}" if row.count else "-",
        *(milliseconds(time if row.count else None) for time in times),
        *first,
        f"{row.share:.1%}",
        "#" * round(row.share * _BAR_WIDTH),
    ]


def as_text(record: Record, owner: str | None = None) -> str:
    clocks = {row.clock for row in record.rows if row.count}
    clock = CLOCKS.get(next(iter(clocks), "cpu")) if len(clocks) < 2 else None
    scope = [
        owner,
        record.steps and f"steps {record.steps}",
        f"clock: {clock or 'CUDA events once CUDA had started'}",
    ]
    rows, notes = shorten(record.rows)
    header = [
        "range",
        "calls",
        "total",
        "self",
        "mean",
        "median",
        "p95",
        "first",
        "",
        "share",
        "",
        "" if clock else "clock",
    ]
    cells = [[*_cells(row), "" if clock else row.clock] for row in rows]
    if any(row.first_count for row in rows):
        notes.append(
            "Mean, median and p95 leave out `first`: a range's first call, and any in which torch compiled."
        )
    if any(row.compile_ms for row in rows):
        notes.append("Self and share leave out the time that torch spent compiling.")
    if record.overflow:
        notes.append(
            f"{record.overflow:,} calls were past the limit of {MAX_PATHS:,} paths or {MAX_DEPTH} levels;"
            f" their time is under {OVERFLOW}."
        )
    if record.skipped:
        notes.append(skipped_note(record.skipped))
    body = table(header, cells, "<>>>>>>><><<") if rows else "No range was timed."
    return "\n".join([", ".join(filter(None, ["compat_nvtx timing", *scope])), body, *notes])


def skipped_note(count: int) -> str:
    return f"{count:,} calls were not timed: CUDA was capturing a graph (its events have no time) or failed."


def show(text: str, file: TextIO) -> None:
    """In one write, so that the tables of several processes do not mingle."""
    encoding = getattr(file, "encoding", None) or "utf-8"
    file.write(f"{text}\n".encode(encoding, "backslashreplace").decode(encoding))
    file.flush()
