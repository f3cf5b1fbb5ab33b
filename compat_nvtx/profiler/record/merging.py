"""Merge several rows into one, and the records of several processes into one."""

import bisect
import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from ...kinds import RangePath
from .costs import Kernel, Measured
from .rows import MAX_SAMPLES, MAX_SLOWEST, Compilations, Record, Row, in_tree_order, with_shares

Number = TypeVar("Number", int, float)


def sum_if_known(values: Iterable[Number | None]) -> Number | None:
    listed = list(values)
    return None if None in listed else sum(value for value in listed if value is not None)


def merge_rows(rows: Sequence[Row], path: RangePath) -> Row:
    """Return one row for the calls of all ``rows``. Its quantiles come from their samples."""
    if len(rows) == 1:
        return rows[0] if rows[0].path == path else dataclasses.replace(rows[0], path=path)
    steady_count = sum(row.steady_count for row in rows)
    steady_total = sum((row.mean_ms or 0) * row.steady_count for row in rows)
    samples = _merge_samples(rows)
    clocks = {row.clock for row in rows if row.count} or {rows[0].clock}
    merged = Row(
        path=path,
        count=sum(row.count for row in rows),
        total_ms=sum(row.total_ms for row in rows),
        self_ms=sum(row.self_ms for row in rows),
        mean_ms=steady_total / steady_count if steady_count else None,
        median_ms=samples[len(samples) // 2] if samples else None,
        p95_ms=samples[len(samples) * 95 // 100] if samples else None,
        share=sum_if_known(row.share for row in rows),
        first_count=sum(row.first_count for row in rows),
        first_ms=sum(row.first_ms for row in rows),
        compile_ms=sum(row.compile_ms for row in rows),
        clock=clocks.pop() if len(clocks) == 1 else "mixed",
        host_ms=sum_if_known(row.host_ms for row in rows),
        unsplit_count=sum(row.unsplit_count for row in rows),
        estimated_count=sum(row.estimated_count for row in rows),
        steady_ms=sum(row.steady_ms for row in rows),
        overlapped_ms=sum(row.overlapped_ms for row in rows),
        samples_ms=samples,
        slowest_ms=tuple(sorted(time for row in rows for time in row.slowest_ms)[-MAX_SLOWEST:]),
        kind=rows[0].kind,
        phase=rows[0].phase,
        parts=rows[0].parts,
    )
    return _with_merged_costs(merged, rows)


def _with_merged_costs(merged: Row, rows: Sequence[Row]) -> Row:
    """Add the rows' mean costs per call and their highest peak memory, unless a row has no costs."""
    measured = [row.measured for row in rows if row.measured]
    if len(measured) < len(rows) or not merged.count:
        return merged
    weights = [row.count / merged.count for row in rows]

    def mean(values: Iterable[float]) -> float:
        return sum(value * weight for value, weight in zip(values, weights, strict=True))

    def mean_if_known(values: list[int | None]) -> int | None:
        return None if None in values else round(mean(value or 0 for value in values))

    def mean_kernels(lists: Iterable[Sequence[Kernel]]) -> tuple[Kernel, ...]:
        weighted = zip(lists, weights, strict=True)
        return merge_kernels(kernel.times(weight) for kernels, weight in weighted for kernel in kernels)

    spread = [flops for each in measured for flops in each.flops_range]
    peaks = [row.peak_bytes for row in rows if row.peak_bytes is not None]
    return dataclasses.replace(
        merged,
        flops=mean_if_known([row.flops for row in rows]),
        bytes_moved=mean_if_known([row.bytes_moved for row in rows]),
        kept_bytes=mean_if_known([row.kept_bytes for row in rows]),
        peak_bytes=max(peaks) if len(peaks) == len(rows) else None,
        kernels=mean_kernels(row.kernels or () for row in rows),
        measured=Measured(
            known_flops=round(mean(each.known_flops for each in measured)),
            known_bytes=round(mean(each.known_bytes for each in measured)),
            graphs=mean_kernels(each.graphs for each in measured),
            syncs=mean_kernels(each.syncs for each in measured),
            is_steady=all(each.is_steady for each in measured),
            host_ms=mean(each.host_ms for each in measured),
            slowest_line=measured[0].slowest_line,
            calls_in_step=sum(each.calls_in_step for each in measured),
            is_evaluation=all(each.is_evaluation for each in measured),
            is_estimate=any(each.is_estimate for each in measured),
            flops_range=(min(spread), max(spread)) if spread else (),
        ),
    )


def merge_kernels(kernels: Iterable[Kernel]) -> tuple[Kernel, ...]:
    """Combine the kernels that differ only in count, FLOPs, bytes and time, and sum those figures."""
    alike = defaultdict(list)
    for kernel in kernels:
        alike[dataclasses.replace(kernel, count=0, flops=0, bytes_moved=0, time_ms=0)].append(kernel)
    merged = []
    for pattern, same in alike.items():
        time_ms = sum_if_known(kernel.time_ms for kernel in same)
        merged.append(
            dataclasses.replace(
                pattern,
                count=round(sum(kernel.count for kernel in same), 6),
                flops=sum_if_known(kernel.flops for kernel in same),
                bytes_moved=sum_if_known(kernel.bytes_moved for kernel in same),
                time_ms=None if time_ms is None else round(time_ms, 6),
            )
        )
    return tuple(merged)


def _merge_samples(rows: Sequence[Row]) -> tuple[float, ...]:
    """Return evenly spaced samples of all rows, weighting each by the steady calls that it stands for."""
    weighted = sorted(
        (sample, row.steady_count / len(row.samples_ms)) for row in rows for sample in row.samples_ms
    )
    samples = [sample for sample, _ in weighted]
    ranks = list(itertools.accumulate(weight for _, weight in weighted))
    count = min(len(samples), MAX_SAMPLES)
    return tuple(
        samples[bisect.bisect_left(ranks, (index + 0.5) * ranks[-1] / count)] for index in range(count)
    )


def without_own_work(row: Row) -> Row:
    """Return the row without its self time and kernels, to count it in a parent that only wraps it."""
    if row.measured is None:
        return dataclasses.replace(row, self_ms=0.0)
    measured = dataclasses.replace(row.measured, graphs=(), syncs=(), host_ms=0, slowest_line=None)
    return dataclasses.replace(row, self_ms=0.0, kernels=(), measured=measured)


def regroup(rows: Iterable[Row], new_path: Callable[[RangePath], RangePath] = tuple) -> tuple[Row, ...]:
    """Map each row's path through ``new_path``, and merge the rows that end up with the same path."""
    by_path = defaultdict(list)
    for row in rows:
        by_path[new_path(row.path)].append(row)
    return with_shares([merge_rows(by_path[path], path) for path in in_tree_order(by_path)])


def merge_records(records: Sequence[Record]) -> Record:
    if len(records) == 1:
        return records[0]
    compilations = [record.compilations for record in records if record.compilations]
    return Record(
        regroup(row for record in records for row in record.rows),
        overflow=sum(record.overflow for record in records),
        skipped=sum(record.skipped for record in records),
        unfinished=sum(record.unfinished for record in records),
        has_package=any(record.has_package for record in records),
        untimed_device=next((record.untimed_device for record in records if record.untimed_device), None),
        origin=records[0].origin,
        compilations=Compilations(
            total_ms=sum(each.total_ms for each in compilations),
            later_count=sum(each.later_count for each in compilations),
            later_ms=sum(each.later_ms for each in compilations),
        ),
    )
