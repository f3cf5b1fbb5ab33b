"""Two records side by side by what their steps do. Unlike times, those counts have no noise."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...listeners.open_ranges.calls import RangePath
from ...tables import in_bytes, si
from ..auto.kinds import has_a_shape
from ..auto.outside import GARBAGE, OUTSIDE
from ..comparison import units
from ..cost_records import Costs, Kernel, Source, dtype_of
from ..origin import differences
from ..rows import Record, Row

COUNTS = "FLOPs", "bytes moved", "peak memory", "kernels", "compiled graphs", "ops outside graphs"
FLOPS, BYTES, PEAK, KERNELS, GRAPHS, EAGER = COUNTS
_ROUNDING = 1e-6
"""The mean of several calls is rounded, so work that moves can change a total by this share."""

Place = tuple[RangePath, tuple[str, ...]]
"""A range, and the text of some lines. Their numbers change with every edit above them."""


class Count(NamedTuple):
    name: str
    is_rare: bool
    """Whether it is of the calls that are not in every step, such as a prefill. Each counts once."""
    before: float
    after: float

    @property
    def title(self) -> str:
        return self.name + ", in rarer calls" * self.is_rare

    def shown(self, value: float) -> str:
        return (
            in_bytes(value)
            if self.name == PEAK
            else si(value)
            if self.name in (FLOPS, BYTES)
            else f"{value:,.6g}"
        )

    def has_risen(self, percent: float = 0) -> bool:
        return self.after > self.before * (1 + percent / 100 + _ROUNDING)

    def change(self) -> str:
        if math.isclose(self.before, self.after, rel_tol=_ROUNDING):
            return "the same"
        if not self.before:
            return "new"
        share = abs(self.after / self.before - 1)
        digits = 0 if share >= 0.1 else 1 if share >= 0.001 else 4
        return f"{'rose' if self.after > self.before else 'fell'} by {share:.{digits}%}"


class Culprit(NamedTuple):
    rise: float
    path: RangePath
    other_ranges: int
    """How many more have risen at the same lines, as the layers of a model do."""
    sources: Sequence[Source]


class _Side:
    def __init__(self, record: Record, steps: int, only: Collection[RangePath] | None) -> None:
        costs = record.costs or Costs()
        self.amounts = defaultdict[tuple[str, bool], defaultdict[Place, float]](lambda: defaultdict(float))
        self.inside = defaultdict[RangePath, defaultdict[str, float]](lambda: defaultdict(float))
        """The counts of each path, with the ranges inside it."""
        self.dtypes = defaultdict[RangePath, Counter[str]](Counter)
        """The FLOPs of each path in each dtype."""
        self.sources: dict[tuple[str, ...], list[Source]] = {}
        self._by_line, self._only = {each.line: each for each in costs.sources}, only
        for row, calls, is_rare in _calls_in_a_step(record, steps):
            self._add(
                row.path, row.kernels or (), row.measured.graphs if row.measured else (), calls, is_rare
            )
        self._add((OUTSIDE,), costs.kernels, costs.graphs, 1, False)
        if costs.memory is not None:
            for held in costs.memory.holders:
                self._note(PEAK, False, held.path or (OUTSIDE,), [held.line] if held.line else [], held.size)
            older = costs.memory.peak.size - sum(each.size for each in costs.memory.holders)
            self._note(PEAK, False, ("(tensors from before the step)",), [], older)

    def _add(
        self,
        path: RangePath,
        kernels: Sequence[Kernel],
        graphs: Sequence[Kernel],
        calls: float,
        is_rare: bool,
    ) -> None:
        for kernel in kernels:
            for name, amount in ((FLOPS, kernel.flops), (BYTES, kernel.bytes_moved), (KERNELS, kernel.count)):
                self._note(name, is_rare, path, kernel.lines, (amount or 0) * calls)
            self._note(EAGER, is_rare, path, kernel.lines, kernel.count * calls * (not kernel.is_compiled))
            for length in range(len(path) + 1) if kernel.flops else ():
                self.dtypes[path[:length]][dtype_of(kernel.dtypes)] += round((kernel.flops or 0) * calls)
        for graph in graphs:
            self._note(GRAPHS, is_rare, path, graph.lines, graph.count * calls)

    def _note(self, name: str, is_rare: bool, path: RangePath, lines: Sequence[str], amount: float) -> None:
        around = [path[:length] for length in range(len(path) + 1)]
        if self._only is None or any(each in self._only for each in around):
            sources = [self._by_line.get(line) or Source(line, "") for line in lines]
            self.sources[texts := tuple(each.text or each.line for each in sources)] = sources
            self.amounts[name, is_rare][path, texts] += amount
            for each in around:
                self.inside[each][name] += amount


def _calls_in_a_step(record: Record, steps: int) -> Iterator[tuple[Row, float, bool]]:
    """Each measured row, with its calls and whether they are rare, however long the run was."""
    found: dict[RangePath, tuple[Row, float, bool]] = {}
    measured = [(row, row.measured) for row in record.rows if row.measured and row.count]
    has_a_step = any(each.calls_in_step for _, each in measured)
    for row, figures in measured:
        parent, calls, is_rare = found.get(row.path[:-1], (None, 0.0, False))
        if figures.calls_in_step:
            calls, is_rare = figures.calls_in_step, False
        elif parent is None or has_a_shape(row.path[-1]):
            is_rare = has_a_step or row.count / steps <= 0.5
            calls = 1 if is_rare else round(row.count / steps)
        elif (has_a_step and not is_rare) or (_is_steady(parent) and not figures.is_steady):
            calls = 0  # it is no part of its parent's measured call
        else:
            calls *= row.count / parent.count
        found[row.path] = row, calls, is_rare
    return iter(found.values())


def _is_steady(row: Row) -> bool:
    return row.measured is not None and row.measured.is_steady


class CountComparison:
    def __init__(self, before: Record, after: Record, only: Collection[RangePath] | None = None) -> None:
        """With ``only``, it counts those ranges and the ones inside them."""
        self._records = before, after
        # One step is the whole run, as of a script whose optimizer never steps.
        self.unit, steps = units(
            *(replace(each, step_count=0) if each.step_count == 1 else each for each in self._records)
        )
        self._sides = _Side(before, steps[0], only), _Side(after, steps[1], only)

    def counts(self) -> list[Count]:
        # A graph break can send a whole function back to eager, which leaves fewer graphs.
        has_graphs = any(side.inside[()][GRAPHS] for side in self._sides)
        keys = [
            (name, is_rare) for is_rare in (False, True) for name in COUNTS if name != EAGER or has_graphs
        ]
        found = (
            Count(*key, *(math.fsum(side.amounts[key].values()) for side in self._sides)) for key in keys
        )
        return [each for each in found if not each.is_rare or each.before or each.after]

    def culprits(self, count: Count, top: int) -> list[Culprit]:
        """Work that has only moved leaves its line's total as it was, and an edited line its range's."""
        before, after = (side.amounts[count.name, count.is_rare] for side in self._sides)
        rises = {place: after.get(place, 0) - before.get(place, 0) for place in {**after, **before}}
        by_path, by_text = defaultdict[RangePath, float](float), defaultdict[tuple[str, ...], float](float)
        for (path, texts), rise in rises.items():
            by_path[path] += rise
            by_text[texts] += rise
        true = {place: min(rise, by_path[place[0]], by_text[place[1]]) for place, rise in rises.items()}
        risen = defaultdict[tuple[str, ...], Counter[RangePath]](Counter)
        for (path, texts), rise in (true if max(true.values(), default=0) > 0 else rises).items():
            if rise > 0:
                risen[texts].update({path: rise})
        found = [
            Culprit(
                paths.total(),
                paths.most_common(1)[0][0],
                len(paths) - 1,
                self._sides[1].sources.get(texts, ()),
            )
            for texts, paths in risen.items()
        ]
        found.sort(key=lambda each: (-each.rise, not each.sources))
        # A new line comes first. An upcast costs little itself, and much in all the lines after it.
        old = {text for texts in self._sides[0].sources for text in texts}
        new = [each for each in found if any(source.text not in old for source in each.sources)][:1]
        return [*new, *(each for each in found if each not in new)][:top]

    def reason(self, paths: Sequence[RangePath]) -> str:
        """How the work of these ranges differs, as in "14 kernels became 3, and bytes fell by 71%"."""
        if not all(any(path in side.inside for path in paths) for side in self._sides):
            return ""
        before, after = (
            sum((side.dtypes[path] for path in paths), Counter[str]()).most_common(1) for side in self._sides
        )
        parts = [
            f"{one} became {other}"
            for (one, _), (other, _) in zip(before, after, strict=False)
            if one != other
        ]
        for name in (KERNELS, GRAPHS, FLOPS, BYTES):
            sums = (
                sum(side.inside[path][name] for path in paths if path in side.inside) for side in self._sides
            )
            count = Count(name, False, *sums)
            if (change := count.change()) == "the same":
                continue
            if name in (KERNELS, GRAPHS) or change == "new":
                noun = name.removesuffix("s") if count.before == 1 else name.removesuffix(" moved")
                parts.append(f"{count.shown(count.before)} {noun} became {count.shown(count.after)}")
            else:
                parts.append(f"{name.removesuffix(' moved')} {change}")
        return ", ".join([*parts[:-1], "and " * bool(parts[1:]) + parts[-1]]) if parts else ""

    def warnings(self) -> Iterator[str]:
        for name, one, other in differences(*(each.origin for each in self._records)):
            if name in ("torch", "device"):
                yield f"WARNING: the {name} is {one} in A and {other} in B, so counts may differ anyway."
        for side, record in zip("AB", self._records, strict=True):
            rows = [row for row in record.rows if row.count and row.path != (GARBAGE,)]
            if unknown := sum(
                row.measured is not None and None in (row.flops, row.bytes_moved) for row in rows
            ):
                yield f"{side}: ranges with unknown FLOPs or bytes, which are not counted: {unknown:,}."
            if missed := sum(row.measured is None for row in rows):
                yield f"{side}: ranges that were not measured: {missed:,}."
            yield from (f"{side}: {note}" for note in (record.costs or Costs()).notes)
