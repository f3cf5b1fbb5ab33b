"""The view of a report of Nsight Systems."""

import statistics

from ..tables import duration
from .document import Block, Column, Notes, Section, Table
from .nsight import Report


def nsight_view(report: Report, name: str) -> Section:
    if not report.ranges:
        return Section([Notes([f"Nsight Systems recorded no range in {name}."])])
    if not report.has_device_work:
        return Section([Notes([f"Nsight Systems, {name}, clock: CPU"]), _on_the_host(report)])
    notes = [
        "Device is from a range's first GPU operation to its last, and busy is the sum of those operations."
    ]
    if report.unplaced:
        notes.append(
            f"{report.unplaced:,} operations are from CUDA graphs whose capture is not in the report."
            " They count only for the ranges around the replay."
        )
    return Section([Notes([f"Nsight Systems, {name}, clock: GPU"]), _on_the_device(report), Notes(notes)])


def _table(titles: str, rows: list[list[str]]) -> Block:
    columns = [Column("range", is_text=True), *map(Column, titles.split())]
    return Table("nsight", "Ranges", columns, rows)


def _time(nanoseconds: float) -> str:
    return duration(nanoseconds / 1e9)


def _total_mean_and_median(times: list[int]) -> list[str]:
    if not times:
        return ["-", "-", "-"]
    return [_time(sum(times)), _time(statistics.mean(times)), _time(statistics.median(times))]


def _on_the_host(report: Report) -> Block:
    rows = []
    for name in sorted(report.ranges, key=lambda name: -sum(report.ranges[name].host)):
        times = report.ranges[name].host
        rows.append(
            [name, str(len(times)), *_total_mean_and_median(times), _time(min(times)), _time(max(times))]
        )
    return _table("instances total mean median min max", rows)


def _on_the_device(report: Report) -> Block:
    rows = []
    for name in sorted(report.ranges, key=lambda name: -sum(report.ranges[name].device)):
        times = report.ranges[name]
        rows.append(
            [
                name,
                str(len(times.device) or len(times.host)),
                *_total_mean_and_median(times.device),
                _time(times.busy) if times.device else "-",
                str(times.operations),
                str(times.replayed),
                _time(sum(times.host)),
            ]
        )
    return _table("instances device mean median busy operations replayed host", rows)
