"""Several rows as one, and the records of several processes as one."""

import bisect
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ..listeners.open_ranges.calls import RangePath
from ..listeners.totals.compilations import Compilations
from ..listeners.totals.sums import MAX_SAMPLES, SLOWEST
from .cost_records import Kernel, Measured
from .rows import Record, Row, in_tree_order, with_shares

_SUMMED = (
    *("count", "total_ms", "self_ms", "first_count", "first_ms", "compile_ms", "host_ms"),
    *("unsplit_count", "estimated_count", "steady_ms", "overlapped_ms"),
)
_AMOUNTS = ("count", "flops", "bytes_moved", "time_ms")


def as_one(rows: Sequence[Row], path: RangePath) -> Row:
    """A row for the calls of all ``rows``. Its quantiles come from their samples."""
    if len(rows) == 1:
        return dataclasses.replace(rows[0], path=path)
    sums: dict[str, Any] = {name: sum(getattr(row, name) or 0 for row in rows) for name in _SUMMED}
    later, samples = sums["count"] - sums["first_count"], _samples(rows)
    clocks = {row.clock for row in rows if row.count} or {rows[0].clock}
    return dataclasses.replace(
        rows[0],
        **sums,
        **_costs(rows),
        path=path,
        mean_ms=(sums["total_ms"] - sums["first_ms"]) / later if later else None,
        median_ms=samples[len(samples) // 2] if samples else None,
        p95_ms=samples[len(samples) * 95 // 100] if samples else None,
        clock=clocks.pop() if len(clocks) == 1 else "mixed",
        samples_ms=samples,
        slowest_ms=tuple(sorted(each for row in rows for each in row.slowest_ms)[-SLOWEST:]),
    )


def without_own_work(row: Row) -> Row:
    """The row as its part in a parent that holds nothing else."""
    measured = row.measured and dataclasses.replace(row.measured, graphs=(), host_ms=0, slowest_line=None)
    return dataclasses.replace(row, self_ms=0.0, kernels=row.kernels and (), measured=measured)


def _costs(rows: Sequence[Row]) -> dict[str, Any]:
    """The mean of all calls, and the highest peak. One row with no costs makes them unknown."""
    calls, measured = sum(row.count for row in rows), [row.measured for row in rows if row.measured]
    if len(measured) < len(rows) or not calls:
        return dict.fromkeys(("flops", "bytes_moved", "peak_bytes", "kept_bytes", "kernels", "measured"))

    def mean(owners: Sequence[object], field: str) -> Any:
        values = [(getattr(each, field), row.count) for each, row in zip(owners, rows, strict=True)]
        is_known = all(value is not None for value, _ in values)
        return round(sum(value * count for value, count in values) / calls) if is_known else None

    peaks = [row.peak_bytes for row in rows if row.peak_bytes is not None]
    known = mean(measured, "known_flops"), mean(measured, "known_bytes")
    pairs = list(zip(rows, measured, strict=True))
    host_ms = sum(each.host_ms * row.count for row, each in pairs) / calls
    graphs = _joined(graph.times(row.count / calls) for row, each in pairs for graph in each.graphs)
    return {
        **{field: mean(rows, field) for field in ("flops", "bytes_moved", "kept_bytes")},
        "peak_bytes": max(peaks) if len(peaks) == len(rows) else None,
        "kernels": _joined(kernel.times(row.count / calls) for row in rows for kernel in row.kernels or ()),
        "measured": Measured(
            *known,
            graphs,
            all(each.is_steady for each in measured),
            host_ms,
            measured[0].slowest_line,
            sum(each.calls_in_step for each in measured),
        ),
    }


def _joined(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    alike = defaultdict(list)
    for kernel in kernels:
        alike[dataclasses.replace(kernel, **dict.fromkeys(_AMOUNTS, 0))].append(kernel)  # type: ignore[arg-type]

    def total(same: list[Kernel], field: str) -> Any:
        values = [getattr(each, field) for each in same]
        return None if None in values else round(sum(values), 6)

    return tuple(
        dataclasses.replace(kernel, **{field: total(same, field) for field in _AMOUNTS})
        for kernel, same in alike.items()
    )


def _samples(rows: Sequence[Row]) -> tuple[float, ...]:
    weighted = sorted(
        (sample, (row.count - row.first_count) / len(row.samples_ms))
        for row in rows
        for sample in row.samples_ms
    )
    ranks = list(itertools.accumulate(weight for _, weight in weighted))
    count = min(len(weighted), MAX_SAMPLES)
    return tuple(
        weighted[bisect.bisect_left(ranks, (index + 0.5) * ranks[-1] / count)][0] for index in range(count)
    )


def regrouped(rows: Iterable[Row], new_path: Callable[[RangePath], RangePath] = tuple) -> tuple[Row, ...]:
    """One row for all those that get the same path."""
    by_path = defaultdict(list)
    for row in rows:
        by_path[new_path(row.path)].append(row)
    return with_shares([as_one(by_path[path], path) for path in in_tree_order(by_path)])


def added_up(records: Sequence[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    compilations = (dataclasses.astuple(each.compilations or Compilations()) for each in records)
    return Record(
        regrouped(row for record in records for row in record.rows),
        overflow=sum(each.overflow for each in records),
        skipped=sum(each.skipped for each in records),
        unfinished=sum(each.unfinished for each in records),
        has_package=any(each.has_package for each in records),
        untimed_device=next(filter(None, (each.untimed_device for each in records)), None),
        compilations=Compilations(*map(sum, zip(*compilations, strict=True))),
    )
