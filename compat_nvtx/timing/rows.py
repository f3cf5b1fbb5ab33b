"""The rows of a timing report."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from ..listeners.open_ranges.calls import RangePath
from ..listeners.totals.compilations import Compilations
from ..listeners.totals.sums import Summary
from .cost_records import Costs, Kernel, Measured
from .origin import Origin
from .steady import Times, steady_totals


@dataclasses.dataclass(frozen=True)
class Row:
    path: tuple[str, ...]
    count: int
    """0 for a range that is still open, or that began outside the timed steps."""
    total_ms: float
    """Of all calls, the first ones too."""
    self_ms: float
    """Less the ranges inside it that run on its streams, and less compilation."""
    mean_ms: float | None
    """This, the median and p95 leave out the first calls. None if there were no others."""
    median_ms: float | None
    p95_ms: float | None
    share: float | None
    """Of the parent's steady time, or at the top of all top rows, from 0 to 1. None if replays hide it."""
    first_count: int
    """The path's very first call, and each call during which torch compiled, or costs were measured."""
    first_ms: float
    compile_ms: float
    """The part of ``first_ms`` in which torch compiled."""
    clock: Literal["cpu", "cuda", "mixed"]
    host_ms: float | None = None
    """The total by the host's clock. None for a row of a device in a file of version 1."""
    unsplit_count: int = 0
    """Further calls, in replays of a CUDA graph. Their time is in the row ``(CUDA graph replay)``."""
    estimated_count: int = 0
    """The part of ``count`` that ran in replays, and was given the time of a sampled one."""
    steady_ms: float | None = None
    """The total if each call had been as quick as the steady ones. Shares are of this."""
    overlapped_ms: float = 0.0
    """The part of the total that was on other CUDA streams than its parent, and so is not in the parent's."""
    samples_ms: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """The times of up to 32 of the calls that are no first ones, evenly spaced from quick to slow."""
    slowest_ms: tuple[float, ...] = dataclasses.field(default=(), repr=False)
    """The three slowest of those calls, the slowest last."""
    flops: int | None = None
    """This and the rest are of one call, with the ranges inside it. They are None unless costs were measured,
    and where they are not known."""
    bytes_moved: int | None = None
    peak_bytes: int | None = None
    """The most memory that it held above the level at which it opened."""
    kept_bytes: int | None = None
    """The level at which it closed, less that at which it opened."""
    kernels: tuple[Kernel, ...] | None = dataclasses.field(default=None, repr=False)
    """Its own, without those of the ranges inside it."""
    measured: Measured | None = dataclasses.field(default=None, repr=False)


@dataclasses.dataclass(frozen=True)
class Function:
    """A function that holds some of the time outside ranges."""

    name: str
    file: str
    line: int
    samples: int
    share: float
    """Of the time outside ranges, from 0 to 1."""


@dataclasses.dataclass(frozen=True)
class Record:
    rows: tuple[Row, ...]
    overflow: int = 0
    """Calls past the limits on paths and depth."""
    skipped: int = 0
    """Calls that CUDA could not time."""
    steps: str | None = None
    rank: int | None = None
    unfinished: int = 0
    """Calls whose end the device had not reached when the report at exit gave up."""
    has_package: bool = False
    """Whether the process has loaded a package of AOTInductor, whose ranges are not among the rows."""
    step_count: int = 0
    untimed_device: str | None = None
    """The kind of device, if any, on which the rows have only the time of launching the work."""
    whole_step: Row | None = None
    pace: Row | None = None
    """The time of a fixed piece of work after each step."""
    compilations: Compilations | None = None
    """None in a file before version 3."""
    outside: tuple[Function, ...] = ()
    origin: Origin | None = None
    costs: Costs | None = None

    def has_something(self) -> bool:
        return bool(self.rows or self.skipped or self.unfinished or self.has_package)


def in_tree_order(paths: Iterable[RangePath]) -> Iterator[RangePath]:
    """Each path after its parent; siblings stay in their order."""
    children = defaultdict(list)
    for path in paths:
        children[path[:-1]].append(path)
    pending = children[()][::-1]
    while pending:
        yield (path := pending.pop())
        pending += reversed(children[path])


def part_in_parent(row: Row) -> float:
    """How much of a row's time lies within its parent's, from 0 to 1."""
    return _part_left(row.total_ms, row.overlapped_ms)


def _part_left(total: float, overlapped: float) -> float:
    return max(1 - overlapped / total, 0) if total else 1


def _overlapped(summary: Summary, parent: Summary | None) -> int:
    """A parent that has only the CPU's clock has no stream to differ from."""
    if parent is None or not parent.by_streams:
        return 0
    parents = frozenset().union(*parent.by_streams)
    return sum(time for streams, time in summary.by_streams.items() if not streams <= parents)


def make_rows(summaries: Sequence[Summary], around_all: RangePath = ()) -> tuple[Row, ...]:
    """``summaries`` has parents first. The path ``around_all`` stands in for the parent of the top rows."""
    by_path = {each.path: each for each in summaries}
    overlapped = {
        each.path: _overlapped(each, by_path.get(each.path[:-1] or around_all)) for each in summaries
    }
    used: dict[RangePath, tuple[Summary, int]] = {}
    inside: Counter[RangePath] = Counter()
    for summary in reversed(summaries):
        if summary.count or summary.unsplit or summary.path in inside:
            busy = summary.total - summary.compiling if summary.count else inside[summary.path]
            used[summary.path] = summary, busy
            inside[summary.path[:-1]] += max(busy - overlapped[summary.path], 0)

    steady = steady_totals(
        [
            Times(*each[:6], each.is_late, _part_left(each.total, overlapped[each.path]), each.set_apart)
            for each in summaries
            if each.path in used
        ]
    )

    def row(path: RangePath) -> Row:
        summary, busy = used[path]
        later = summary.count - summary.first_count
        return Row(
            path=path,
            count=summary.count,
            total_ms=summary.total / 1e6,
            self_ms=max(busy - inside[path], 0) / 1e6,  # overlapping ranges can add up to more
            mean_ms=(summary.total - summary.first) / later / 1e6 if later else None,
            median_ms=summary.median and summary.median / 1e6,
            p95_ms=summary.p95 and summary.p95 / 1e6,
            share=None,
            first_count=summary.first_count,
            first_ms=summary.first / 1e6,
            compile_ms=summary.compiling / 1e6,
            clock=_clock(summary),
            host_ms=summary.host / 1e6,
            unsplit_count=summary.unsplit,
            estimated_count=summary.estimated,
            steady_ms=steady[path] / 1e6,
            overlapped_ms=overlapped[path] / 1e6,
            samples_ms=tuple(each / 1e6 for each in summary.samples),
            slowest_ms=tuple(each / 1e6 for each in summary.slowest),
        )

    return with_shares(list(map(row, in_tree_order(reversed(used)))))


def whole_steady_ms(rows: Sequence[Row]) -> float:
    return sum(row.steady_ms or 0 for row in rows if not row.path[1:])


def with_shares(rows: Sequence[Row]) -> tuple[Row, ...]:
    by_path, top = {row.path: row for row in rows}, whole_steady_ms(rows)

    def share(row: Row) -> float | None:
        parent = by_path.get(row.path[:-1])
        if row.unsplit_count or (parent and parent.unsplit_count):
            return None
        whole = parent.steady_ms if parent else top
        return min((row.steady_ms or 0) / whole, 1.0) if whole else 0.0

    return tuple(dataclasses.replace(row, share=share(row)) for row in rows)


def completed(rows: Sequence[Row]) -> tuple[Row, ...]:
    """Version 1 has no steady times, and no host times, which on the CPU are the totals. Its shares stay."""
    calls = [
        Times(row.path, row.count, row.total_ms, row.first_count, row.first_ms, row.compile_ms)
        for row in rows
    ]
    steady = steady_totals(calls)
    return tuple(
        dataclasses.replace(
            row,
            host_ms=row.total_ms if row.host_ms is None and row.clock == "cpu" else row.host_ms,
            steady_ms=steady[row.path] if row.steady_ms is None else row.steady_ms,
        )
        for row in rows
    )


def _clock(summary: Summary) -> Literal["cpu", "cuda", "mixed"]:
    if not summary.on_device and (summary.count or not summary.unsplit):
        return "cpu"
    return "cuda" if summary.on_device >= summary.count else "mixed"
