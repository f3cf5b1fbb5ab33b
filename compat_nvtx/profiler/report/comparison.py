"""Compare the times of two records, for the whole step and for each range in it."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...kinds import WHOLE_STEP, RangePath, suffix_of
from ...util.errors import InputError
from ..record.merging import regroup
from ..record.rows import Compilations, Origin, Record, Row, in_tree_order, top_rows
from ..record.step_log import RangeTime
from . import estimates
from .changes import Change, Reading
from .estimates import Estimate, around, summed
from .folding import Folding, Group
from .like_steps import LikeSteps, PairedTimes

RECOMPILING = "(recompiling)"


class Unit(NamedTuple):
    """This is what times are divided by for a comparison, such as a step, with its count in each record."""

    name: str
    count_before: int
    count_after: int
    is_a_step: bool = False


class Difference(NamedTuple):
    name: str
    before: object
    after: object


def unit_of(before: Record, after: Record) -> Unit:
    """Return the unit to compare by: a step, or else a call of a range that both repeat, or else the run."""
    if before.step_count and after.step_count:
        return Unit("a step", before.steps_in_rows, after.steps_in_rows, is_a_step=True)
    counts = {row.path: row.count for row in after.rows}
    repeated = [row for row in before.rows if row.count > 1 and counts.get(row.path, 0) > 1]
    if not repeated:
        return Unit("the whole run", 1, 1)
    row = max(repeated, key=lambda row: (-len(row.path), row.steady_ms))
    return Unit(f"a call of {'/'.join(row.path)}", row.count, counts[row.path])


def differences(before: Record, after: Record) -> list[Difference]:
    """Return the fields of the two records' ``Origin`` that both know and that differ."""
    first, second = (dataclasses.asdict(record.origin or Origin()) for record in (before, after))
    return [
        Difference(name.replace("exit_", "exit "), first[name], second[name])
        for name in first
        if name != "is_a_trace" and first[name] != second[name] and None not in (first[name], second[name])
    ]


class _Side:
    """This estimates each row's time per ``Unit``, for one of the two records."""

    def __init__(self, record: Record, units: int, other: Record, others_units: int) -> None:
        self.record, self.units = record, units
        self.rows = {row.path: row for row in record.rows}
        self._others_counts = {row.path: row.count for row in other.rows}
        self._most_units = max(units, others_units)
        self._has_samples = _has_samples(record) and _has_samples(other)
        self._times = self._times_of_rows()

    def _times_of_rows(self) -> dict[RangePath, Estimate]:
        found: dict[RangePath, Estimate] = {}
        inside = defaultdict[RangePath, list[Estimate]](list)
        for row in reversed(self.record.rows):
            found[row.path] = self._time_of_row(row, inside[row.path])
            inside[row.path[:-1]].append(found[row.path])
        return found

    def _time_of_row(self, row: Row, inside: list[Estimate]) -> Estimate:
        if row.kind == "outside":
            return around(row.steady_ms / self.units)
        if row.count and not self._has_samples:
            return estimates.by_mean(row).times(self._calls_of(row))
        if row.steady_count or (row.count and not inside):
            return estimates.by_samples(row).times(self._calls_of(row))
        # A range with no steady call of its own, such as one around the job, is what lies inside it.
        own = estimates.by_samples(dataclasses.replace(row, steady_ms=row.self_ms))
        return summed([own.times(self._calls_of(row)), *inside])

    def _calls_of(self, row: Row) -> float:
        if row.kind == "garbage":
            return row.steady_count / max(self.units - 1, 1)
        # Work that a longer run does as often, such as loading, is no part of each step.
        if self._others_counts.get(row.path) == row.count:
            return row.count / self._most_units
        return row.count / self.units

    def timed(self, paths: Sequence[RangePath]) -> list[Row]:
        return [self.rows[path] for path in paths if path in self.rows and not self.rows[path].unsplit_count]

    def time_of(self, paths: Sequence[RangePath]) -> Estimate | None:
        rows = self.timed(paths)
        return summed(self._times[row.path] for row in rows) if rows else None

    def calls_of(self, paths: Sequence[RangePath]) -> float:
        return sum(map(self._calls_of, self.timed(paths)))

    def time_of_top_rows(self) -> Estimate:
        return summed(time for path, time in self._times.items() if len(path) == 1)

    def time_of_a_step(self) -> Estimate | None:
        step = self.record.whole_step
        if step is None or not step.samples_ms:
            return None
        return estimates.by_samples(step).times(1 if self.record.step_count else 1 / self.units)


def _has_samples(record: Record) -> bool:
    return any(row.samples_ms for row in record.rows) or not any(row.median_ms for row in record.rows)


class Comparison:
    """This matches up the ranges of two records, A (``before``) and B (``after``), and compares their times.

    The result is ``whole``, a tree of ``Change`` objects with the whole step at its root. The ``compare``
    command shows it and checks it for regressions.
    """

    def __init__(self, before: Record, after: Record) -> None:
        if _shapes(before) != _shapes(after):
            before, after = _without_shapes(before), _without_shapes(after)
        later_paths = {row.path for row in after.rows}
        if not any(row.count and row.path in later_paths for row in before.rows):
            raise InputError("the two records have no range in common")
        self.before, self.after, self.unit = before, after, unit_of(before, after)
        self.like_steps = LikeSteps(before.step_log, after.step_log)
        self._a = _Side(before, self.unit.count_before, after, self.unit.count_after)
        self._b = _Side(after, self.unit.count_after, before, self.unit.count_before)
        self._either = self._b.rows | self._a.rows
        self._fused = {path for path, _ in _fusions(before, self._either) ^ _fusions(after, self._either)}
        self._folding = Folding([self._either[path] for path in in_tree_order(self._either)])
        self.whole = self._whole_step()
        for top in self.whole.inside:
            if top.paired is not None and top.paired.is_significant:
                self._pair_calls_inside(top)
        if self.whole.verdict == "within noise":
            for group in self.whole.walk():
                for change in (group, *group.members):
                    change.has_rare_work = False

    def spellings(self, change: Change) -> set[str]:
        """Return each form in which the change's path is shown, in a comparison or in a report."""
        if len(change.rows) == 1 and change.rows[0] in self._either:
            return {change.path} | self._folding.spellings(change.rows[0])
        return {change.path}

    def _change(self, name: str, shown_path: str, paths: Sequence[RangePath]) -> Change:
        change = Change(
            name,
            shown_path,
            before=self._a.time_of(paths),
            after=self._b.time_of(paths),
            calls_before=self._a.calls_of(paths),
            calls_after=self._b.calls_of(paths),
            is_fused=not self._fused.isdisjoint(paths),
            is_remainder=self._either[paths[0]].kind == "outside",
            rows=paths,
        )
        return self._with_pairs(change, self.like_steps.of_ranges(paths))

    def _with_pairs(self, change: Change, times: PairedTimes | None) -> Change:
        """Add the reading of the paired steps. If inputs vary, only those steps are judged and shown."""
        if times is None or change.before is None or change.after is None or not self.unit.is_a_step:
            return change
        change.paired = paired = Reading(around(times.before).mean, times.ratio.times(times.before))
        if self.like_steps.inputs_vary:
            change.before = Estimate(paired.before, paired.before, change.before.recurring, times.before)
            change.after = Estimate(paired.after, paired.after, change.after.recurring, times.after)
        return change

    def _pair_calls_inside(self, top: Change) -> None:
        """Give the ranges under ``top`` a paired reading, by matching their calls in order of duration.

        Such pairs are not independent, so they only locate a change that the paired steps have shown.
        """
        for change in (each for group in top.walk() for each in (group, *group.members)):
            if change.paired is None and change.before is not None and change.after is not None:
                before, after = self._a.timed(change.rows), self._b.timed(change.rows)
                if len(before) == len(after) and (times := self.like_steps.of_calls(before, after)):
                    shown = change.before.shown
                    change.paired = Reading(around(shown).mean, times.ratio.times(shown))

    def _of_group(self, group: Group) -> Change:
        paths = [row.path for row in group.rows]
        change = self._change(group.title, group.path, paths)
        change.inside = [self._of_group(inner) for inner in group.inside]
        if len(paths) > 1:
            inside = defaultdict[RangePath, list[Change]](list)
            for each in (each for inner in change.inside for each in inner.members or [inner]):
                inside[each.rows[0][:-1]].append(each)
            for row, sibling in group.members:
                name = sibling if group.siblings > 1 else f"in {sibling}"
                change.members.append(self._change(name, self._folding.short_path(row.path), [row.path]))
                change.members[-1].inside = inside[row.path]
        return change

    def _whole_step(self) -> Change:
        inside = [self._of_group(group) for group in self._folding.top]
        before, after = self._a.time_of_a_step(), self._b.time_of_a_step()
        if before is None or after is None or not (self.unit.is_a_step or self._have_timelines()):
            before, after = self._a.time_of_top_rows(), self._b.time_of_top_rows()
        if recompiling := self._recompiling():
            inside.append(recompiling)
            before = summed([before, recompiling.before or Estimate()])
            after = summed([after, recompiling.after or Estimate()])
        whole = Change(WHOLE_STEP, WHOLE_STEP, before, after, inside=inside, rows=[()])
        return whole if recompiling else self._with_pairs(whole, self.like_steps.of_steps())

    def _have_timelines(self) -> bool:
        """Return whether both are GPU traces that mark no steps, and so are judged by their total time."""
        return all(record.timeline and not record.step_count for record in (self.before, self.after))

    def _recompiling(self) -> Change | None:
        """Return a row for ongoing recompiles, but only if their number changed, as their time is noisy."""
        before, after = self.before.compilations, self.after.compilations
        if before is None or after is None:
            return None
        if not (goes_on(before, self._a.units) or goes_on(after, self._b.units)):
            return None
        rate_before, rate_after = before.later_count / self._a.units, after.later_count / self._b.units
        if (after.later_count - before.later_count) * (rate_after - rate_before) <= 0:
            return None
        return Change(
            RECOMPILING,
            RECOMPILING,
            before=around(before.later_ms / self._a.units),
            after=around(after.later_ms / self._b.units),
            calls_before=rate_before,
            calls_after=rate_after,
            is_remainder=True,
        )


def goes_on(compilations: Compilations, steps: int) -> bool:
    """Return whether torch kept compiling into the run's second half. One late compilation is warm-up."""
    last_step = steps if compilations.last_step is None else compilations.last_step
    return compilations.later_count > 1 and last_step >= steps / 2


def with_paired_roots(before: Record, after: Record) -> Record:
    """Return ``after`` with its model renamed to match ``before``, if each has one and the names differ.

    That happens when the two runs use different model classes.
    """

    def roots(record: Record) -> set[str]:
        return {row.stem for row in top_rows(record.rows) if row.kind == "range"}

    old, new = roots(before) - roots(after), roots(after) - roots(before)
    if len(old) != 1 or len(new) != 1 or roots(before) & roots(after):
        return after
    name = old.pop()
    names = {row.path[0]: name + suffix_of(row.phase) for row in top_rows(after.rows) if row.stem in new}

    def renamed(path: RangePath) -> RangePath:
        return (names.get(path[0], path[0]), *path[1:]) if path else path

    costs = after.costs
    if costs is not None and costs.memory is not None:
        memory = costs.memory.with_each_held(lambda held: dataclasses.replace(held, path=renamed(held.path)))
        costs = dataclasses.replace(costs, memory=memory)
    rows = tuple(dataclasses.replace(row, path=renamed(row.path)) for row in after.rows)
    step_log = tuple(
        dataclasses.replace(
            step, ranges=tuple(RangeTime(renamed(each.path), each.ms) for each in step.ranges)
        )
        for step in after.step_log
    )
    return dataclasses.replace(after, rows=rows, costs=costs, step_log=step_log)


def _shapes(record: Record) -> set[str]:
    return {row.path[-1] for row in record.rows if row.kind == "shape"}


def _without_shapes(record: Record) -> Record:
    """Merge each model's rows per input shape into one tree, for records that were split differently."""
    new_paths: dict[RangePath, RangePath] = {(): ()}
    rows = []
    for row in record.rows:
        parent = new_paths[row.path[:-1]]
        if row.kind != "shape":
            new_paths[row.path] = (*parent, row.path[-1])
            rows.append(row)
            continue
        model = "/".join(itertools.chain(*row.parts)) + suffix_of(row.phase)
        if parent[-1:] == (model,):  # the row of the whole model holds its calls already
            new_paths[row.path] = parent
        else:
            new_paths[row.path] = (*parent, model)
            rows.append(dataclasses.replace(row, kind="range", parts=()))
    return dataclasses.replace(record, rows=regroup(rows, new_paths.__getitem__))


def _fusions(record: Record, paths: Iterable[RangePath]) -> set[tuple[RangePath, RangePath]]:
    """Return each of these ranges that has lost some or all of its work to a mixed row, with that row."""
    mixed_rows: dict[tuple[RangePath, str], RangePath] = {}
    for row in record.rows:
        if row.kind == "mixed":
            for name in itertools.chain(*row.parts):
                # A module's path stands for the modules around it too.
                for module in itertools.accumulate(name.split("."), "{}.{}".format):
                    mixed_rows.setdefault((row.path[:-1], module + suffix_of(row.phase)), row.path)
    found = set()
    for path in paths:
        for depth in range(len(path)):
            if mixed := mixed_rows.get((path[:depth], path[-1])):
                found.add((path, mixed))
    return found
