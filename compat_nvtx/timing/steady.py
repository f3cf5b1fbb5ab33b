"""What a range would have taken if each of its calls had been a steady one. Shares are of this."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ..listeners.open_ranges.calls import RangePath


class Times(NamedTuple):
    path: RangePath
    count: int  # type: ignore[assignment]
    total: float
    first_count: int
    first: float
    compiling: float
    is_late: bool = False
    """Whether its first call came in a later call of its parent, and so has slowed one that looks steady."""
    in_parent: float = 1
    """The part of its time that lies within its parent's. The rest is on another stream."""
    set_apart: float = 0
    """The part of ``first`` whose costs were measured. Its parent's calls were then set apart too."""


def steady_totals(rows: Sequence[Times]) -> dict[RangePath, float]:
    """``rows`` has parents first."""
    children = defaultdict(list)
    for row in rows:
        children[row.path[:-1]].append(row)
    steady: dict[RangePath, float] = {}
    busy: dict[RangePath, float] = {}
    slowed = Counter[RangePath]()
    for row in reversed(rows):
        later, inside = row.count - row.first_count, children[row.path]
        busy[row.path] = row.total - row.compiling if row.count else _within(busy, inside)
        if later:
            mean = max(row.total - row.first - slowed[row.path], 0) / later
            steady[row.path] = mean * row.count
            excess = max(row.first - row.set_apart - mean, 0) if row.is_late and not row.compiling else 0
            slowed[row.path[:-1]] += (slowed[row.path] + excess) * row.in_parent  # type: ignore[assignment]
            for each in inside:  # what ran only in the first call
                if each.count == each.first_count and each.count and not each.is_late:
                    _leave_out(each, children, steady)
        else:  # it has only the one call, such as a range around a whole job
            own = max(busy[row.path] - _within(busy, inside), 0)
            steady[row.path] = min(own + _within(steady, inside), busy[row.path])
    return steady


def _within(times: dict[RangePath, float], inside: list[Times]) -> float:
    return sum(times[each.path] * each.in_parent for each in inside)


def _leave_out(row: Times, children: dict[RangePath, list[Times]], steady: dict[RangePath, float]) -> None:
    steady[row.path] = 0
    for each in children[row.path]:
        _leave_out(each, children, steady)
