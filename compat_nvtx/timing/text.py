"""Timing rows as a table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol, TextIO, TypeVar

from ..listeners.replays import REPLAY
from ..listeners.totals import Path
from ..listeners.tree import MAX_DEPTH, MAX_PATHS, OVERFLOW
from ..settings import TIME_GRAPHS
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


def _cells(row: Row) -> dict[str, object]:
    """By the columns' titles. Those that start with a space have none."""
    times = {
        "total": row.total_ms,
        "host": row.host_ms,
        "self": row.self_ms,
        "mean": row.mean_ms,
        "median": row.median_ms,
        "p95": row.p95_ms,
    }
    return {
        "range": indented(row.path),
        "calls": f"{'~' * bool(row.estimated_count)}{row.count:,}" if row.count else "-",
        **{title: milliseconds(time if row.count else None) for title, time in times.items()},
        "first": milliseconds(row.first_ms if row.first_count else None),
        " firsts": f"({row.first_count})" * (row.first_count > 1),
        "share": "-" if row.share is None else f"{row.share:.1%}",
        " bar": f"+{row.unsplit_count:,} replayed"
        if row.unsplit_count
        else "#" * round((row.share or 0) * _BAR_WIDTH),
        "clock": row.clock,
    }


def as_text(record: Record, owner: str | None = None) -> str:
    clocks = {row.clock for row in record.rows if row.count} or {"cpu"}
    clock = CLOCKS.get(next(iter(clocks))) if len(clocks) == 1 else None
    scope = [owner, record.steps and f"steps {record.steps}", f"clock: {clock or 'by row'}"]
    rows, notes = shorten(record.rows)
    body = None if record.has_package else "No range was timed."
    if rows:
        cells = list(map(_cells, rows))
        unneeded = ["clock"] * bool(clock) + ["host"] * (clocks == {"cpu"})
        columns = [title for title in cells[0] if title not in unneeded]
        body = table(
            ["" if title.startswith(" ") else title for title in columns],
            [[each[title] for title in columns] for each in cells],
            "".join("<" if title in ("range", " firsts", " bar", "clock") else ">" for title in columns),
        )
    title = ", ".join(filter(None, ["compat_nvtx timing", *scope]))
    return "\n".join(filter(None, [title, body, *notes, *_notes(record, rows)]))


def _notes(record: Record, rows: Sequence[Row]) -> Iterator[str]:
    if any(row.first_count for row in rows):
        yield "Mean, median and p95 leave out `first`: a range's first call, and any in which torch compiled."
    if any(row.compile_ms for row in rows):
        yield "Self and share leave out the time that torch spent compiling."
    if any(row.unsplit_count for row in rows):
        yield (
            f"Replayed calls are not in their rows: the time of {REPLAY} is not split among them."
            f" {TIME_GRAPHS}=1 splits it."
        )
    if any(row.estimated_count for row in rows):
        yield "~ marks ranges in CUDA graphs: some replays were measured, and the rest divided alike."
    if record.overflow:
        yield (
            f"{record.overflow:,} calls were past the limit of {MAX_PATHS:,} paths or {MAX_DEPTH} levels;"
            f" their time is under {OVERFLOW}."
        )
    if record.skipped:
        yield skipped_note(record.skipped)
    if record.has_package:
        yield "Timing cannot see inside a package of AOTInductor; `compat-nvtx run --nsys` shows its ranges."
    if record.unfinished:
        yield f"{record.unfinished:,} calls are left out: the device had not finished them, and may be stuck."


def skipped_note(count: int) -> str:
    return f"{count:,} calls were not timed: CUDA was capturing a graph (its events have no time) or failed."


def show(text: str, file: TextIO) -> None:
    """In one write, so that the tables of several processes do not mingle."""
    encoding = getattr(file, "encoding", None) or "utf-8"
    file.write(f"{text}\n".encode(encoding, "backslashreplace").decode(encoding))
    file.flush()
