"""The view of a report of Nsight Systems."""

import re
import statistics
from collections import defaultdict

from ...util.tables import duration, shortened
from .document import Block, Column, Notes, Section, Table
from .folding import without_numbers
from .nsight import RangeTimes, Report
from .text import MAX_ROWS

_OF_ONE_CALL = re.compile(r", (seq|op_id|sizes|input_op_ids) = .*")
"""What ``torch.autograd.profiler.emit_nvtx`` adds to the name of each op."""
_NAME_WIDTH = 80


def nsight_view(report: Report, name: str) -> Section:
    if not report.ranges:
        return Section([Notes([f"Nsight Systems recorded no range in {name}."])])
    ranges = report.ranges if len(report.ranges) <= MAX_ROWS else _folded(report.ranges)
    longest = sorted(ranges.items(), key=lambda item: _total(item[1], report), reverse=True)[:MAX_ROWS]
    notes = []
    if len(ranges) > MAX_ROWS:
        notes.append(f"{len(ranges) - MAX_ROWS:,} ranges that took less time are left out.")
    if not report.has_device_work:
        return Section([Notes([f"Nsight Systems, {name}, clock: CPU"]), _on_the_host(longest), Notes(notes)])
    notes.append(
        "Device is from a range's first GPU operation to its last, and busy is the sum of those operations."
    )
    if report.unplaced:
        notes.append(
            f"{report.unplaced:,} operations are from CUDA graphs whose capture is not in the report."
            " They count only for the ranges around the replay."
        )
    return Section([Notes([f"Nsight Systems, {name}, clock: GPU"]), _on_the_device(longest), Notes(notes)])


def _folded(ranges: dict[str, RangeTimes]) -> dict[str, RangeTimes]:
    """One for all the names that differ only by a number."""
    folded = defaultdict[str, RangeTimes](RangeTimes)
    for name, times in ranges.items():
        folded[without_numbers(_OF_ONE_CALL.sub("", name))].add(times)
    return folded


def _total(times: RangeTimes, report: Report) -> int:
    return sum(times.device if report.has_device_work else times.host)


def _table(titles: str, rows: list[list[str]]) -> Block:
    columns = [Column("range", is_text=True), *map(Column, titles.split())]
    return Table("nsight", "Ranges", columns, rows)


def _time(nanoseconds: float) -> str:
    return duration(nanoseconds / 1e9)


def _total_mean_and_median(times: list[int]) -> list[str]:
    if not times:
        return ["-", "-", "-"]
    return [_time(sum(times)), _time(statistics.mean(times)), _time(statistics.median(times))]


def _on_the_host(ranges: list[tuple[str, RangeTimes]]) -> Block:
    rows = []
    for name, times in ranges:
        extremes = [_time(min(times.host)), _time(max(times.host))]
        rows.append(
            [
                shortened(name, _NAME_WIDTH),
                str(len(times.host)),
                *_total_mean_and_median(times.host),
                *extremes,
            ]
        )
    return _table("instances total mean median min max", rows)


def _on_the_device(ranges: list[tuple[str, RangeTimes]]) -> Block:
    rows = [
        [
            shortened(name, _NAME_WIDTH),
            str(len(times.device) or len(times.host)),
            *_total_mean_and_median(times.device),
            _time(times.busy) if times.device else "-",
            str(times.operations),
            str(times.replayed),
            _time(sum(times.host)),
        ]
        for name, times in ranges
    ]
    return _table("instances device mean median busy operations replayed host", rows)
