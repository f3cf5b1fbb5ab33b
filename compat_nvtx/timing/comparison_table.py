"""A comparison of two timing records, as a reader is shown it."""

from collections.abc import Iterator

from .. import markdown
from ..tables import Cell, milliseconds, shortened, table, time_cell, titled
from .comparison import Change, Comparison
from .origin import differences
from .text import MAX_LINES
from .view import compiling

COLUMNS = ("range", "A", "B", "B/A", "A a call", "B a call", "")


def cells_of(change: Change) -> list[Cell]:
    sides = zip((change.before, change.after), change.intervals, strict=True)
    before, after = times = [None if side is None else interval.value for side, interval in sides]
    for_a_call = (
        time / calls if time is not None and calls else None
        for time, calls in zip(times, change.calls, strict=True)
    )
    return [
        *map(time_cell, times),
        Cell(f"{after / before:.3f}", after / before) if before and after is not None else Cell("-"),
        *map(time_cell, for_a_call),
        Cell("" if change.is_remainder else change.verdict),
    ]


class ComparisonView:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison, self._every = comparison, list(comparison.whole.walk())
        self._counts = None
        if all(each.costs for each in comparison.records):
            from .costing.counts import CountComparison

            self._counts = CountComparison(*comparison.records)

    def why(self, change: Change) -> str:
        """How its work has changed, if both records have costs."""
        return self._counts.reason(change.paths) if self._counts and not change.is_fused else ""

    def headline(self) -> str:
        before, after, ratio, *_, verdict = cells_of(self.comparison.whole)
        unit, times = (
            shortened(self.comparison.unit, 72),
            " ".join(f"{before} in A, and {after} in B".split()),
        )
        return f"The time in {unit} is {times}. B/A is {ratio}: {verdict}."

    def largest_changes(self, top: int) -> list[tuple[float, Change]]:
        """By the rise that the rows inside each do not explain."""
        own = [
            (change.rise - sum(each.rise for each in change.inside), change)
            for level, change in self._every
            if level and change.verdict not in ("within noise", "partly fused")
        ]
        return [each for each in sorted(own, key=lambda each: -abs(each[0]))[:top] if each[0]]

    def reasons(self, top: int) -> list[tuple[Change, str]]:
        """For the whole step, and for the rows whose time has changed the most along with their work."""
        whole, *others = (change for _, change in self._every)
        ranked = sorted(others, key=lambda each: -abs(each.rise - sum(inner.rise for inner in each.inside)))
        return [(change, why) for change in (whole, *ranked) if (why := self.why(change))][: top + 1]

    def method(self) -> Iterator[str]:
        counts = " and ".join(f"{count:,}" for count in self.comparison.steps)
        yield f"A and B are the time in {shortened(self.comparison.unit, 72)}, of {counts}."
        if set(self.comparison.slowness) != {1}:
            factor = max(self.comparison.slowness, key=lambda each: abs(each - 1))
            yield (
                f"The machine itself took up to {factor:.2f} times as long in B,"
                " whose times are divided by that."
            )

    def notes(self) -> Iterator[str]:
        records = self.comparison.records
        if any(each.compilations and each.compilations.total_ms for each in records):
            for side, record in zip("AB", records, strict=True):
                yield from (f"{side}: {line}" for line in compiling(record.compilations))
        if len({row.clock for record in records for row in record.rows if row.count}) > 1:
            yield "The rows are by different clocks."

    def differences(self) -> list[tuple[str, object, object]]:
        return differences(*(each.origin for each in self.comparison.records))

    def differences_in_words(self) -> list[str]:
        return [
            f"The runs differ in {name}: {one} in A, {other} in B." for name, one, other in self.differences()
        ]

    def as_text(self, depth: int | None, top: int) -> str:
        lines = [(level, change) for level, change in self._every if depth is None or level <= depth]
        shown = _largest(lines)
        rows = [["  " * level + shortened(change.name, 40), *cells_of(change)] for level, change in shown]
        text = [table(COLUMNS, rows, "<>>>>><"), *self.method()]
        if len(shown) < len(lines):
            text.append(f"{len(lines) - len(shown):,} rows with smaller changes are left out.")
        rises = [
            ["+" if rise > 0 else "-", milliseconds(abs(rise)), shortened(change.path, 90)]
            for rise, change in self.largest_changes(top)
        ]
        text += titled("Largest changes in a range's own time:", rises, ">><")
        reasons = [[shortened(change.path, 50), why] for change, why in self.reasons(top)]
        text += [*titled("How the work has changed:", reasons, "<<"), *self.notes()]
        if different := self.differences():
            text.append(f"The runs differ:\n{table(['', 'A', 'B'], different, '<<<')}")
        return "\n".join(text)

    def as_markdown(self, top: int) -> list[str]:
        changes = [self.comparison.whole, *(change for _, change in self.largest_changes(top))]
        columns = [*COLUMNS[:4], "verdict", "why"][: 6 if self._counts else 5]
        rows = [
            [markdown.Code(shortened(change.path, 90)), *cells[:3], cells[-1], self.why(change)][
                : len(columns)
            ]
            for change, cells in zip(changes, map(cells_of, changes), strict=True)
        ]
        notes = [*list(self.method())[1:], *self.notes(), *self.differences_in_words()]
        summary = markdown.table(columns, rows, "<>>><<")
        return [markdown.text(self.headline()), summary, *map(markdown.text, notes)]


def _largest(lines: list[tuple[int, Change]]) -> list[tuple[int, Change]]:
    """The top rows, and the largest changes with the rows around them."""
    size: dict[int, float] = {}
    for _, change in reversed(lines):
        size[id(change)] = max([abs(change.rise), *(size.get(id(each), 0) for each in change.inside)])
    ranked = sorted((change for level, change in lines if level > 1), key=lambda change: -size[id(change)])
    kept = set(map(id, ranked[: max(MAX_LINES - (len(lines) - len(ranked)), 0)]))
    return [(level, change) for level, change in lines if level <= 1 or id(change) in kept]
