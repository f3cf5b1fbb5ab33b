"""Estimate each range's total time if every call had been steady. Shares are computed from that."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...kinds import RangePath
from .rows import Row


class FirstCalls(NamedTuple):
    """This is what a live run knows about a row's first calls, beyond their number and their time."""

    began_late: bool = False
    """This is True if its very first call slowed a later call of its parent, which still looks steady."""
    measured_ms: float = 0
    """This is the time of its profiled calls. The parent's calls around those are not steady either."""


def with_steady_times(rows: Sequence[Row], first_calls: Mapping[RangePath, FirstCalls]) -> list[Row]:
    """Return the rows with ``steady_ms`` set. ``rows`` must list parents before their children."""
    children = defaultdict[RangePath, list[Row]](list)
    for row in rows:
        children[row.path[:-1]].append(row)
    steady: dict[RangePath, float] = {}
    busy: dict[RangePath, float] = {}
    slowed_by = defaultdict[RangePath, float](float)

    def leave_out(row: Row) -> None:
        steady[row.path] = 0.0
        for child in children[row.path]:
            leave_out(child)

    for row in reversed(rows):
        inside = children[row.path]
        busy[row.path] = row.total_ms - row.compile_ms if row.count else _within(busy, inside)
        if not row.steady_count:  # it has only the one call, such as a range around a whole job
            own = max(busy[row.path] - _within(busy, inside), 0.0)
            steady[row.path] = min(own + _within(steady, inside), busy[row.path])
            continue
        mean = max(row.total_ms - row.first_ms - slowed_by[row.path], 0.0) / row.steady_count
        # A first call that was quicker than the mean, such as the saving of a smaller file, counts as it was.
        steady[row.path] = min(mean * row.count, busy[row.path])
        first = first_calls.get(row.path, FirstCalls())
        excess = 0.0
        if first.began_late and not row.compile_ms:
            excess = max(row.first_ms - first.measured_ms - mean, 0.0)
        slowed_by[row.path[:-1]] += (slowed_by[row.path] + excess) * row.part_in_parent
        for child in inside:
            has_only_first_calls = child.count and not child.steady_count
            if has_only_first_calls and not first_calls.get(child.path, FirstCalls()).began_late:
                leave_out(child)
    return [dataclasses.replace(row, steady_ms=steady[row.path]) for row in rows]


def _within(times: Mapping[RangePath, float], inside: Sequence[Row]) -> float:
    return float(sum(times[row.path] * row.part_in_parent for row in inside))
