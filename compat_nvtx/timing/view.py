"""What a reader is shown of a record, as text or as a page: its lines, their cells, and the notes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ..listeners.totals.compilations import Compilations
from ..listeners.totals.replays import REPLAY
from ..listeners.totals.tree import MAX_DEPTH, MAX_PATHS, OVERFLOW
from ..settings import TIME_GRAPHS
from ..tables import Cell, milliseconds, printable, shortened, time_cell
from .auto.outside import OUTSIDE
from .folding import Way, as_lines
from .rows import Function, Record

if TYPE_CHECKING:
    from .costing.text import CostText

TOP = 5
CLOCKS = {"cpu": "CPU (monotonic)", "cuda": "CUDA events"}


class View:
    def __init__(self, record: Record, *, fold: bool) -> None:
        self.record, self.root = record, as_lines(record.rows, fold=fold)
        self.ways = list(self.root.walk())
        self.whole_ms = sum(each.total("steady_ms") for each in self.root.inside)
        self._clocks = {row.clock for row in record.rows if row.count} or {"cpu"}
        self._clock = CLOCKS.get(next(iter(self._clocks))) if len(self._clocks) == 1 else None
        self.costs: CostText | None = None
        if record.costs is not None:
            from .costing import text

            self.costs = text.CostText(record.costs, self.ways)

    def scope(self) -> list[str]:
        record = self.record
        steps = (
            [f"steps {record.steps}"]
            if record.steps
            else [f"{record.step_count:,} steps"] * (record.step_count > 1)
        )
        return [*steps, f"clock: {self._clock or 'by row'}"]

    def cells(self, way: Way) -> dict[str, Cell]:
        """By the columns' titles. One that starts with a space is not shown."""
        line = way[-1]
        rows, count, firsts = (
            [row for _, row in line.rows],
            int(line.total("count")),
            int(line.total("first_count")),
        )
        whole = way[-2].total("steady_ms") if way[1:] else self.whole_ms
        share = (
            None if any(row.share is None for row in rows) else min(line.total("steady_ms") / (whole or 1), 1)
        )
        later = sum(row.mean_ms * (row.count - row.first_count) for row in rows if row.mean_ms is not None)
        times = {
            "total": line.total("total_ms"),
            "host": None if any(row.host_ms is None for row in rows) else line.total("host_ms"),
            "self": line.total("self_ms"),
            "mean": later / (count - firsts) if count > firsts else None,
            "median": None if rows[1:] else rows[0].median_ms,
            "p95": None if rows[1:] else rows[0].p95_ms,
        }
        if self._clocks == {"cpu"}:
            del times["host"]
        clock = rows[0].clock if len({row.clock for row in rows}) == 1 else "mixed"
        return {
            "calls": Cell(f"{'~' * bool(line.total('estimated_count'))}{count:,}" if count else "-", count),
            **{title: time_cell(time if count else None) for title, time in times.items()},
            "first": time_cell(line.total("first_ms") if firsts else None),
            " firsts": Cell(f"({firsts})" * (firsts > len(rows))),
            "share": Cell("-" if share is None else f"{share:.1%}", share),
            **(self.costs.cells(line) if self.costs else {}),
            **({} if self._clock else {"clock": Cell(clock)}),
        }

    def marks(self, way: Way) -> list[str]:
        line, marks = way[-1], []
        if replayed := int(line.total("unsplit_count")):
            marks.append(f"+{replayed:,} replayed")
        if line.total("overlapped_ms"):
            marks.append("other stream")
        if (slowest := line.standing_out()) and line.total("steady_ms") > 0.01 * self.whole_ms:
            marks.append(f"! {shortened(slowest, 16)}")
        return marks

    def largest_self_times(self, top: int) -> list[Way]:
        known = [way for way in self.ways if way[-1].total("count") and not way[-1].total("unsplit_count")]
        return sorted(known, key=lambda way: -way[-1].own_ms)[:top] if known[1:] else []

    def functions_outside(self) -> list[Function]:
        """Empty unless that time is worth a look. A function with a sample or two may be chance."""
        share = next((row.share for row in self.record.rows if row.path == (OUTSIDE,)), None)
        functions = [each for each in self.record.outside[:TOP] if each.samples > 2 and each.share >= 0.05]
        return functions if (share or 0) >= 0.05 else []

    def notes(self, shown: list[Way]) -> list[str]:
        has_marks = any(mark.startswith("! ") for way in shown for mark in self.marks(way))
        return [*_notes(self.record, has_marks), *(self.costs.notes() if self.costs else ())]


def compiling(compilations: Compilations | None) -> Iterator[str]:
    if compilations is not None and compilations.total_ms:
        later = f", which took {milliseconds(compilations.later_ms)}" * bool(compilations.later_count)
        total = f"torch compiled for {milliseconds(compilations.total_ms)}, which self times leave out."
        yield " ".join(
            f"{total} Compilations after the first step: {compilations.later_count:,}{later}.".split()
        )
    elif compilations is not None:
        yield "torch compiled nothing."


def _notes(record: Record, has_marks: bool) -> Iterator[str]:
    rows = record.rows
    if any(row.first_count for row in rows):
        others = "any in which torch compiled" + " or costs were measured" * (record.costs is not None)
        yield f"Averages and shares leave out `first`: a range's first call, and {others}."
    if record.compilations is None and any(row.compile_ms for row in rows):
        yield "Self leaves out the time that torch spent compiling."
    yield from compiling(record.compilations)
    if has_marks:
        yield "! names one that takes far longer than its siblings."
    if any(row.unsplit_count for row in rows):
        yield f"Replayed calls are not in their rows, but in {REPLAY}. {TIME_GRAPHS}=1 splits that."
    if any(row.estimated_count for row in rows):
        yield "~ marks ranges in CUDA graphs: some replays were measured, and the rest divided alike."
    if record.overflow:
        yield (
            f"{record.overflow:,} calls were past the limit of {MAX_PATHS:,} paths or {MAX_DEPTH} levels;"
            f" their time is under {OVERFLOW}."
        )
    if record.skipped:
        yield skipped_note(record.skipped)
    if record.untimed_device and rows:
        yield untimed_note(record.untimed_device)
    if record.has_package:
        yield "Timing cannot see inside a package of AOTInductor; `compat-nvtx run --nsys` shows its ranges."
    if record.unfinished:
        yield f"{record.unfinished:,} calls are left out: the device had not finished them, and may be stuck."


def untimed_note(device: str) -> str:
    return f"Work on {printable(device)} is timed only as far as its launch: no range waits for the device."


def skipped_note(count: int) -> str:
    return f"{count:,} calls were not timed: CUDA was capturing a graph (its events have no time) or failed."
