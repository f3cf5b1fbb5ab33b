"""Compare two records by counts such as FLOPs, bytes and kernels, which unlike times have no noise."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ...kinds import RangePath
from ...util.tables import in_bytes, listed, shortened, si
from ..record.costs import Costs, Source
from ..record.rows import Record, unmeasured
from .comparison import differences, unit_of
from .tallies import COUNTS, EAGER, FLOPS, GRAPHS, GROWTH, KERNELS, MOVED, PEAK, SYNCS, Counted, Place, Tally

_ROUNDING = 1e-6
"""The mean of several calls is rounded, so work that moves can change a total by this share."""
_MOVED_PEAK = 10
"""A holder that has grown by this many times as much as the peak explains nothing."""


class Count(NamedTuple):
    """This is one line of the comparison: a quantity, such as FLOPs, with its total in each run."""

    counted: Counted
    before: float
    after: float
    margin: float = 0
    """A smaller difference may be noise."""
    title: str = ""
    is_whole: bool = True
    """This is False if either run has kernels for which the quantity is unknown."""
    is_comparable: bool = True
    """This is False if those kernels differ, so that work may only have moved into or out of them."""

    def cells(self) -> list[str]:
        if self.is_whole:
            return [self.title, self.shown(self.before), self.shown(self.after), self.change()]
        sides = [f">={self.shown(value)}" if value else "?" for value in (self.before, self.after)]
        change = (
            f"{self.change()}, as far as known"
            if self.is_comparable and (self.before or self.after)
            else "not known"
        )
        return [self.title, *sides, change]

    def shown(self, value: float) -> str:
        if self.counted.name in (PEAK, GROWTH):
            return in_bytes(value)
        return si(value) if self.counted.name in (FLOPS, MOVED) else f"{value:,.6g}"

    def is_the_same(self) -> bool:
        return math.isclose(self.before, self.after, rel_tol=_ROUNDING, abs_tol=self.margin)

    def has_risen(self, percent: float = 0) -> bool:
        return not self.is_the_same() and self.after > self.before * (1 + percent / 100 + _ROUNDING)

    def change(self) -> str:
        if self.is_the_same():
            return "the same"
        if not self.before:
            return "new"
        share = abs(self.after / self.before - 1)
        if share >= 0.1:
            percentage = f"{share:.0%}"
        else:
            percentage = f"{share:.1%}" if share >= 0.001 else f"{share:.4%}"
        return f"rose by {percentage}" if self.after > self.before else f"fell by {percentage}"


class Culprit(NamedTuple):
    """This is a range and the source lines at which a count differs, with the size of the difference."""

    rise: float
    path: RangePath
    other_ranges: int
    """This counts the other ranges that rose at the same lines, as a model's layers do."""
    sources: Sequence[Source]


class CountComparison:
    """This compares the work in a step of two records, and finds the lines behind each difference.

    ``compare --costs`` judges by it, and a comparison of times uses it to say why a range changed.
    """

    def __init__(self, before: Record, after: Record, only: Collection[RangePath] | None = None) -> None:
        """Tally both records. With ``only``, count just those ranges and the ones inside them."""
        self.before, self.after, self._only = before, after, only
        self.unit = unit_of(_without_a_lone_step(before), _without_a_lone_step(after))
        self._a = Tally(before, self.unit.count_before, only)
        self._b = Tally(after, self.unit.count_after, only)

    def counts(self) -> list[Count]:
        # A graph break can send a whole function back to eager, which leaves fewer graphs.
        has_graphs = self._a.inside[()][GRAPHS] or self._b.inside[()][GRAPHS]
        names = list(COUNTS)
        if not has_graphs:
            names.remove(EAGER)
        if not all(record.costs and record.costs.memory for record in (self.before, self.after)):
            names.remove(PEAK)
        usual = [self._count(Counted(name)) for name in names]
        rare = [self._count(Counted(name, is_rare=True)) for name in names]
        usual = [
            count
            for count in usual
            if count.counted.name not in (GROWTH, SYNCS) or count.before or count.after
        ]
        return usual + self._of_later_steps() + [count for count in rare if count.before or count.after]

    def _of_later_steps(self) -> list[Count]:
        """Return the FLOPs of the last step that both runs profiled, if the profiled steps differ.

        The rows describe the first profiled step, so they miss work that starts late.
        """
        first, second = (
            {each.number: each.total for each in (side.costs or Costs()).profiled}
            for side in (self.before, self.after)
        )
        common = sorted(first.keys() & second.keys())
        if self._only is not None or all(
            len({side[number] for number in common}) < 2 for side in (first, second)
        ):
            return []
        last = common[-1]
        return [Count(Counted(FLOPS), first[last], second[last], title=f"FLOPs of step {last:,}")]

    def _count(self, counted: Counted) -> Count:
        before, after = self._a.amounts[counted], self._b.amounts[counted]
        margin, title = self._a.margins[counted.name] + self._b.margins[counted.name], counted.name
        if counted.is_rare:
            ranges = {*self._a.rare_ranges, *self._b.rare_ranges}
            title += f" of {shortened(ranges.pop(), 32)}" if len(ranges) == 1 else " of the rarer calls"
        first, second = ({name for _, name in side.unknown[counted]} for side in (self._a, self._b))
        totals = math.fsum(before.values()), math.fsum(after.values())
        return Count(counted, *totals, margin, title, not (first or second), is_comparable=first == second)

    def culprits(self, count: Count, top: int) -> list[Culprit]:
        """Return the ``top`` places that account for the count's rise, or for its fall."""
        lower, higher = (self._a, self._b) if count.after > count.before else (self._b, self._a)
        by_lines = defaultdict[tuple[str, ...], dict[RangePath, float]](dict)
        for place, rise in _true_rises(lower.amounts[count.counted], higher.amounts[count.counted]).items():
            if rise > 0:
                by_lines[place.texts][place.path] = rise
        found = [
            Culprit(
                rise=sum(rises.values()),
                path=max(rises, key=rises.__getitem__),
                other_ranges=len(rises) - 1,
                sources=higher.sources.get(texts, ()),
            )
            for texts, rises in by_lines.items()
        ]
        # Other holders than before may only mean that the peak comes at another time.
        if count.counted.name == PEAK:
            found = [each for each in found if each.rise <= _MOVED_PEAK * abs(count.after - count.before)]
        found.sort(key=lambda culprit: (-culprit.rise, not culprit.sources))
        # A new line comes first. An upcast costs little itself, and much in all the lines after it.
        old_texts = {text for texts in lower.sources for text in texts}
        for culprit in found:
            if any(source.text not in old_texts for source in culprit.sources):
                found.remove(culprit)
                return [culprit, *found][:top]
        return found[:top]

    def reason(self, paths: Sequence[RangePath]) -> str:
        """Say how these ranges' work differs, as in "14 kernels became 3, and bytes fell by 71%"."""
        if not all(any(path in tally.inside for path in paths) for tally in (self._a, self._b)):
            return ""
        parts = []
        dtype_before, dtype_after = _main_dtype(self._a, paths), _main_dtype(self._b, paths)
        if dtype_before and dtype_after and dtype_before != dtype_after:
            parts.append(f"{dtype_before} became {dtype_after}")
        for name in (KERNELS, GRAPHS, FLOPS, MOVED):
            count = Count(Counted(name), _sum_inside(self._a, paths, name), _sum_inside(self._b, paths, name))
            noun = name.removesuffix(" moved")
            if count.is_the_same() or _unknown_in(self._a, paths, name) != _unknown_in(self._b, paths, name):
                continue
            if name in (KERNELS, GRAPHS) or not count.before:
                noun = noun.removesuffix("s") if count.before == 1 else noun
                parts.append(f"{count.shown(count.before)} {noun} became {count.shown(count.after)}")
            else:
                parts.append(f"{noun} {count.change()}")
        return listed(parts)

    def warnings(self) -> Iterator[str]:
        for name, one, other in differences(self.before, self.after):
            if name in ("torch", "device"):
                yield f"WARNING: the {name} is {one} in A and {other} in B, so counts may differ anyway."
        of_a, of_b = list(_gaps(self.before)), list(_gaps(self.after))
        yield from (f"Both: {gap}" for gap in of_a if gap in of_b)
        yield from (f"A: {gap}" for gap in of_a if gap not in of_b)
        yield from (f"B: {gap}" for gap in of_b if gap not in of_a)


def _without_a_lone_step(record: Record) -> Record:
    """Treat a single step as no step: it is the whole run, as in a script whose optimizer never steps."""
    return dataclasses.replace(record, step_count=0) if record.step_count == 1 else record


def _true_rises(before: dict[Place, float], after: dict[Place, float]) -> dict[Place, float]:
    """Return the rise at each place, discounting work that only moved, unless that leaves no rise.

    Work that moves to another range leaves its line's total unchanged, and an edited line its range's total.
    """
    rises = {place: after.get(place, 0) - before.get(place, 0) for place in after | before}
    by_path, by_texts = defaultdict[RangePath, float](float), defaultdict[tuple[str, ...], float](float)
    for place, rise in rises.items():
        by_path[place.path] += rise
        by_texts[place.texts] += rise
    true_rises = {
        place: min(rise, by_path[place.path], by_texts[place.texts]) for place, rise in rises.items()
    }
    return true_rises if any(rise > 0 for rise in true_rises.values()) else rises


def _unknown_in(tally: Tally, paths: Sequence[RangePath], name: str) -> set[str]:
    unknown = tally.unknown[Counted(name)] | tally.unknown[Counted(name, is_rare=True)]
    return {kernel for path, kernel in unknown if any(path[: len(each)] == each for each in paths)}


def _sum_inside(tally: Tally, paths: Sequence[RangePath], name: str) -> float:
    return sum(tally.inside[path][name] for path in paths if path in tally.inside)


def _main_dtype(tally: Tally, paths: Sequence[RangePath]) -> str | None:
    flops = sum((tally.flops_by_dtype[path] for path in paths), Counter[str]())
    return max(flops, key=flops.__getitem__, default=None)


def _gaps(record: Record) -> Iterator[str]:
    rows = [row for row in record.rows if row.count and row.kind != "garbage"]
    if unknown := [row for row in rows if row.measured and None in (row.flops, row.bytes_moved)]:
        yield f"ranges with unknown FLOPs or bytes, which are not counted: {len(unknown):,}."
    if missed := unmeasured(rows):
        yield f"ranges that were not measured: {len(missed):,}."
    costs = record.costs or Costs()
    yield from costs.notes
