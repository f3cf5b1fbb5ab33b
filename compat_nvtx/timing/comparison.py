"""Two timing records side by side: the time of the whole step, and of each range in it."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..errors import InputError
from ..labels import MIXED
from ..listeners.open_ranges.calls import RangePath
from ..listeners.totals.compilations import Compilations
from ..listeners.totals.recorder import WHOLE_STEP
from .auto.kinds import has_a_shape, without_shape
from .auto.outside import GARBAGE, OUTSIDE
from .estimates import Estimate, Interval, Slowness, exactly, of_one_call, slowness, summed
from .folding import Line, as_lines, without_suffix
from .rows import Record, Row, in_tree_order
from .summing import regrouped

RECOMPILING = "(recompiling)"
_SAME_PACE = 0.05
MATTERS = 0.02
"""The part of the step that a rise must be, to fail."""


@dataclasses.dataclass
class Change:
    """A range, or several that are folded into one line. A side is None if its file lacks them."""

    name: str
    path: str
    before: Estimate | None
    after: Estimate | None
    """These two are of one step."""
    calls: tuple[float, float] = (1, 1)
    """The calls in a step, for each side."""
    is_fused: bool = False
    """Whether on one side some of its work is in a mixed row outside it."""
    is_remainder: bool = False
    """Whether it has no calls of its own to judge by, so that only its parent can tell a change."""
    inside: list["Change"] = dataclasses.field(default_factory=list)
    members: list["Change"] = dataclasses.field(default_factory=list)
    """Each range of a folded line."""
    paths: Sequence[RangePath] = ()
    has_rare_work: bool = True
    """False if the whole step has not changed. A row's few slow calls then only came from another row."""

    @property
    def readings(self) -> list[tuple[Interval, Interval]]:
        """The two sides by each statistic."""
        *others, recurring = zip(self.before or Estimate(), self.after or Estimate(), strict=True)
        return [*others, recurring if self.has_rare_work else others[0]]

    @property
    def intervals(self) -> tuple[Interval, Interval]:
        """The reading with the greatest significant rise, or else a significant one, or else the mean."""
        significant = [each for each in self.readings if _differ(*each)] or self.readings[:1]
        steepest = max(significant, key=lambda each: _ratio(*each))
        return steepest if _ratio(*steepest) > 1 else significant[0]

    @property
    def rise(self) -> float:
        return self.intervals[1].value - self.intervals[0].value

    @property
    def verdict(self) -> str:
        if self.before is None or self.after is None:
            return f"only in {'B' if self.before is None else 'A'}"
        if self.is_fused:
            return "partly fused"
        if not _differ(*self.intervals):
            return "within noise"
        return "slower" if self.rise > 0 else "faster"

    def walk(self, depth: int = 0) -> Iterator[tuple[int, "Change"]]:
        yield depth, self
        for each in self.inside:
            yield from each.walk(depth + 1)


def _differ(before: Interval, after: Interval) -> bool:
    return after.low > before.high or before.low > after.high


def _ratio(before: Interval, after: Interval) -> float:
    return after.value / before.value if before.value else 1


def regressions(whole: Change, percent: float) -> Iterator[Change]:
    """Those that are significantly slower by more than ``percent``, where that matters to the step."""
    mean, quartile, _ = (each.value for each in whole.before or Estimate())
    # A few slow calls can also be a busy machine's, so they must weigh on the whole step.
    least = MATTERS * mean, MATTERS * quartile, max(MATTERS, percent / 100) * mean

    def has_regressed(change: Change, parent: Change) -> bool:
        # A new range may only be a new name for old work, so it counts if its parent has grown by it.
        judge = parent if change.is_remainder or change.before is None else change
        readings = zip(judge.readings, change.readings, least, strict=True)
        return judge.verdict == "slower" and any(
            after.low > before.high
            and min(after.value - before.value, own[1].value - own[0].value)
            > max(before.value * percent / 100, bar)
            for (before, after), own, bar in readings
        )

    for _, parent in whole.walk():
        for change in parent.inside:
            members = [each for each in change.members if has_regressed(each, parent)]
            yield from [change] if has_regressed(change, parent) else []
            yield from members
    if has_regressed(whole, whole):
        yield whole


def units(before: Record, after: Record) -> tuple[str, tuple[int, int]]:
    """What a step is, and how many each record has. If none is marked, it is a call of a range of both."""
    if before.step_count and after.step_count:
        return "a step", (before.step_count, after.step_count)
    counts = {row.path: row.count for row in after.rows}
    repeated = [row for row in before.rows if row.count > 1 and counts.get(row.path, 0) > 1]
    if not repeated:
        return "the whole run", (1, 1)
    row = max(repeated, key=lambda row: (-len(row.path), row.steady_ms or 0))
    return f"a call of {'/'.join(row.path)}", (row.count, counts[row.path])


class Comparison:
    def __init__(self, before: Record, after: Record) -> None:
        if _shapes(before) != _shapes(after):
            before, after = map(_without_shapes, (before, after))
        self.unit, self.steps = units(before, after)
        self.records = before, after
        self._rows = [{row.path: row for row in each.rows} for each in self.records]
        if not any(row.count and path in self._rows[1] for path, row in self._rows[0].items()):
            raise InputError("the two records have no range in common")
        self._has_samples = all(each.compilations is not None for each in self.records)
        self._fused = {path for path, _ in _fused(before) ^ _fused(after)}
        self.slowness = self._slowness()
        """B's times are divided by this."""
        later = {path: time.at_pace(self.slowness) for path, time in self._times_in_a_step(1).items()}
        self._times = [self._times_in_a_step(0), later]
        either = self._rows[1] | self._rows[0]
        self.whole = self._whole_step(as_lines([either[path] for path in in_tree_order(either)], fold=True))
        for _, line in self.whole.walk() if self.whole.verdict == "within noise" else ():
            for change in (line, *line.members):
                change.has_rare_work = False

    def _slowness(self) -> Slowness:
        before, after = (each.pace for each in self.records)
        pairs = [(row, self._rows[1][path]) for path, row in self._rows[0].items() if path in self._rows[1]]
        pairs = [pair for pair in pairs if all(row.samples_ms and row.clock == "cpu" for row in pair)]
        if not (before and after and pairs):
            return 1, 1, 1
        found = slowness((before, after), pairs)
        return found if max(abs(each - 1) for each in found) > _SAME_PACE else (1, 1, 1)

    def _times_in_a_step(self, side: int) -> dict[RangePath, Estimate]:
        """A range with no steady call of its own, such as one around the job, is what lies inside it."""
        found: dict[RangePath, Estimate] = {}
        inside, steps = defaultdict[RangePath, list[Estimate]](list), self.steps[side]
        for row in reversed(self.records[side].rows):
            if row.path == (OUTSIDE,):
                found[row.path] = exactly((row.steady_ms or 0) / steps)
            elif row.count > row.first_count or (row.count and not (self._has_samples and inside[row.path])):
                found[row.path] = of_one_call(row, has_samples=self._has_samples).times(
                    self._calls(row, side)
                )
            else:
                own = of_one_call(dataclasses.replace(row, steady_ms=row.self_ms), has_samples=True)
                found[row.path] = summed([own.times(self._calls(row, side)), *inside[row.path]])
            inside[row.path[:-1]].append(found[row.path])
        return found

    def _calls(self, row: Row, side: int) -> float:
        """In one step. Work that a longer run does as often, such as loading, is no part of each step."""
        if row.path == (GARBAGE,):
            return (row.count - row.first_count) / max(self.steps[side] - 1, 1)
        other = self._rows[1 - side].get(row.path)
        return row.count / (max(self.steps) if other and other.count == row.count else self.steps[side])

    def _change(self, name: str, shown_path: str, paths: Sequence[RangePath]) -> Change:
        times, calls = [], []
        for side, (rows, by_path) in enumerate(zip(self._rows, self._times, strict=True)):
            own = [path for path in paths if path in rows and not rows[path].unsplit_count]
            times.append(summed(by_path[path] for path in own) if own else None)
            calls.append(sum(self._calls(rows[path], side) for path in own))
        is_fused, is_remainder = not self._fused.isdisjoint(paths), list(paths) == [(OUTSIDE,)]
        sides = times[0], times[1], (calls[0], calls[1])
        return Change(name, shown_path, *sides, is_fused, is_remainder, paths=paths)

    def _of_line(self, line: Line, above: str) -> Change:
        paths = [row.path for _, row in line.rows]
        shown_path = above + line.name if paths[1:] else "/".join(paths[0])
        change = self._change(line.title, shown_path, paths)
        change.members = (
            [self._change(path[-1], "/".join(path), [path]) for path in paths] if paths[1:] else []
        )
        change.inside = [self._of_line(each, f"{shown_path}/") for each in line.inside]
        return change

    def _whole_step(self, root: Line) -> Change:
        inside = [self._of_line(line, "") for line in root.inside]
        timed = [each.whole_step for each in self.records if each.whole_step and each.whole_step.samples_ms]
        if len(timed) == 2 and self.unit == "a step":
            times = [of_one_call(row, has_samples=True) for row in timed]
            times[1] = times[1].at_pace(self.slowness)
        else:
            times = [summed(time for path, time in each.items() if not path[1:]) for each in self._times]
        if recompiling := self._recompiling():
            inside.append(recompiling)
            times = [
                summed([times[0], recompiling.before or Estimate()]),
                summed([times[1], recompiling.after or Estimate()]),
            ]
        return Change(WHOLE_STEP, WHOLE_STEP, times[0], times[1], inside=inside, paths=[()])

    def _recompiling(self) -> Change | None:
        """The time of compilations varies, so it counts only where their number has changed."""
        sides = [each.compilations or Compilations() for each in self.records]
        rates = [each.later_count / steps for each, steps in zip(sides, self.steps, strict=True)]
        if (
            not self._has_samples
            or (sides[1].later_count - sides[0].later_count) * (rates[1] - rates[0]) <= 0
        ):
            return None
        before, after = (
            exactly(each.later_ms / steps) for each, steps in zip(sides, self.steps, strict=True)
        )
        return Change(RECOMPILING, RECOMPILING, before, after, (rates[0], rates[1]), is_remainder=True)


def _shapes(record: Record) -> set[str]:
    return {row.path[-1] for row in record.rows if has_a_shape(row.path[-1])}


def _without_shapes(record: Record) -> Record:
    """Each model as one tree, since the two records have not split their models alike."""

    def joined(path: RangePath) -> RangePath:
        names = ((name, without_shape(name)) for name in path)
        return tuple(
            plain
            for (_, above), (name, plain) in itertools.pairwise([("", ""), *names])
            if name == plain or plain != above
        )

    def is_a_kind(row: Row) -> bool:
        """Whether the row of its whole model holds its calls already."""
        return joined(row.path) == joined(row.path[:-1])

    return dataclasses.replace(
        record, rows=regrouped((row for row in record.rows if not is_a_kind(row)), joined)
    )


def _fused(record: Record) -> set[tuple[RangePath, RangePath]]:
    """Each range that has lost work to a mixed row, with that row."""
    mixed = defaultdict(list)
    for row in record.rows:
        name, suffix = without_suffix(row.path[-1])
        for part in name.removeprefix(MIXED).replace(" + ", "/").split("/") if name.startswith(MIXED) else ():
            # A module's path stands for the modules around it too.
            for named in itertools.accumulate(part.split("."), "{}.{}".format):
                mixed[row.path[:-1], named + suffix].append(row.path)
    return {
        (row.path, each)
        for row in record.rows
        for depth in range(len(row.path))
        for each in mixed.get((row.path[:depth], row.path[-1]), ())[:1]
    }
