"""Rank the parts of a run's time. The largest is where a reader should look first."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ...kinds import OUTSIDE
from ..record.costs import Source
from ..record.rows import Record, top_rows
from ..record.step_log import HotLine
from .folding import Folding, Group
from .limits import Limits
from .tallies import syncs_in_a_step

_STANDS_OUT = 0.1
_WAITS = re.compile(r"\.(item|cpu|tolist|synchronize)\(")
_BOUNDS = {"compute": "its own kernels are compute-bound", "memory": "its own kernels are memory-bound"}


class TimePart(NamedTuple):
    """This is one part of the run: a range's self time, a line outside ranges, GC, or recompiling."""

    name: str
    ms: float
    group: Group | None = None
    sources: tuple[Source, ...] = ()
    remark: str = ""


class Advice:
    """This splits one record's time into ``parts``, largest first, which are shares of ``whole_ms``.

    The overview uses it for the sentence "Look first at ..." and for the list of the largest parts.
    """

    def __init__(self, record: Record, folding: Folding) -> None:
        self._record, self._folding = record, folding
        self._limits = None if record.costs is None else Limits(record.costs)
        self._hot_lines = _without_waits(record)
        found = [*self._of_ranges(), *self._of_lines(), *self._of_recompiling()]
        self.parts = sorted((part for part in found if part.ms > 0), key=lambda part: -part.ms)
        self.whole = "the run" if record.wall_time else "the time in ranges"
        self._of_the_job = sum(part.ms for part in found)
        in_ranges = sum(group.part_ms for group in folding.top)
        self.whole_ms = max(record.wall_time.total_ms if record.wall_time else in_ranges, self._of_the_job)

    @property
    def after_start_up_ms(self) -> float:
        wall = self._record.wall_time
        return max(self.whole_ms - (wall.start_up_ms if wall else 0), self._of_the_job)

    def stands_out(self) -> bool:
        return bool(self.parts) and self.parts[0].ms >= _STANDS_OUT * self._of_the_job

    def _of_ranges(self) -> Iterator[TimePart]:
        overhead = self._record.overhead
        # What runs beside the steps costs them only their waits for it, and other parts hold those.
        in_the_steps = {row.path: row.part_in_parent for row in top_rows(self._record.rows)}
        for group in self._folding.groups:
            row = group.merged
            if not row.count or row.unsplit_count or (row.kind == "outside" and self._lines_outside()):
                continue
            # Its total holds what profiling has added, and its steady time may spread a few slow calls.
            own = min(group.own_ms, row.self_ms)
            if overhead is not None and row.clock == "cpu":
                own -= overhead.range_ms * sum(inner.merged.count for inner in group.inside)
            if self._record.wall_time is not None:
                own *= in_the_steps.get(group.rows[0].path[:1], 1)
            bound = self._limits.own_bound(group) if self._limits else None
            remark = self._wait_in(group) or _BOUNDS.get(bound or "", "")
            yield TimePart(group.path, own, group, self._sources_of(group, bound), remark)

    def _sources_of(self, group: Group, bound: str | None) -> tuple[Source, ...]:
        """Return the lines to show for a group, preferring the stack samples of the whole run.

        Time on a device belongs to its kernels, wherever the host is, so there the kernels' lines are used
        unless the group is host-bound.
        """
        paths, costs = {row.path for row in group.rows}, self._record.costs
        hot = next((line for line in self._hot_lines if line.path in paths), None)
        if hot is not None and (group.merged.clock == "cpu" or bound == "host"):
            return hot.sources()
        if costs is None or self._limits is None:
            return ()
        return tuple(costs.sources_at(self._limits.slowest_lines(group, bound)))

    def _wait_in(self, group: Group) -> str:
        if group.merged.kind == "collective":
            return "waits for other ranks"
        return (
            "includes the wait for other ranks" if self._record.world_size and group.holds_backward() else ""
        )

    def _lines_outside(self) -> list[HotLine]:
        return [line for line in self._hot_lines if not line.path]

    def _of_lines(self) -> Iterator[TimePart]:
        """Yield a part for each hot line outside all ranges.

        The samples only divide up the measured time, since a wait for the device takes none by its clock.
        """
        lines, wall = self._lines_outside(), self._record.wall_time
        group = next((each for each in self._folding.top if each.merged.kind == "outside"), None)
        if group is None or not lines:
            return
        outside = group.merged.self_ms + (wall.rest_ms if wall and group.merged.clock == "cpu" else 0)
        share = min(outside / (sum(line.ms for line in lines) or 1), 1)
        for line in lines:
            name = (line.caller or line.source).line
            remark = OUTSIDE.name.strip("()") if line.function == "<module>" else f"in {line.function}"
            yield TimePart(name, line.ms * share, group, line.sources(), remark)

    def _of_recompiling(self) -> Iterator[TimePart]:
        compilations = self._record.compilations
        if compilations is not None and compilations.later_count:
            events = [each for each in self._record.compiler_events if each.kind == "compilation"]
            slowest = sorted(events, key=lambda event: -event.seconds)[:1]
            sources = tuple(event.source for event in slowest)
            yield TimePart(
                "recompiling",
                compilations.later_ms,
                None,
                sources,
                f"compilations after the first step: {compilations.later_count:,}",
            )


def _without_waits(record: Record) -> list[HotLine]:
    """Return the hot lines without a GPU's syncs, where samples pile up although the cause is elsewhere."""
    if record.whole_step is None or record.whole_step.clock == "cpu":
        return list(record.hot_lines)
    syncs = {source.line for sync in syncs_in_a_step(record) for source in sync.sources}
    return [
        each
        for each in record.hot_lines
        if each.source.line not in syncs and not _WAITS.search(each.source.text)
    ]
