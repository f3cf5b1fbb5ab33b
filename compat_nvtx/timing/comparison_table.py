"""A comparison of two timing records as text."""

from collections.abc import Iterator

from ..tables import milliseconds, printable, shortened, table
from .comparison import Change, Comparison
from .origin import differences
from .rows import Record
from .text import MAX_LINES, compiling

_HEADER = ["range", "A", "B", "B/A", "A a call", "B a call", ""]


def comparison_text(
    comparison: Comparison, records: tuple[Record, Record], depth: int | None, top: int
) -> str:
    every = list(comparison.whole.walk())
    lines = [(level, change) for level, change in every if depth is None or level <= depth]
    shown = _largest(lines)
    text = [table(_HEADER, [_cells(level, change) for level, change in shown], "<>>>>><")]
    counts = " and ".join(f"{count:,}" for count in comparison.steps)
    text.append(printable(f"A and B are the time in {shortened(comparison.unit, 72)}, of {counts}."))
    if set(comparison.slowness) != {1}:
        factor = max(comparison.slowness, key=lambda each: abs(each - 1))
        text.append(
            f"The machine itself took up to {factor:.2f} times as long in B, whose times are divided by that."
        )
    if len(shown) < len(lines):
        text.append(f"{len(lines) - len(shown):,} rows with smaller changes are left out.")
    text += _largest_changes([change for level, change in every if level], top)
    return "\n".join([*text, *_notes(*records)])


def _largest(lines: list[tuple[int, Change]]) -> list[tuple[int, Change]]:
    """The top rows, and the largest changes with the rows around them."""
    size: dict[int, float] = {}
    for _, change in reversed(lines):
        size[id(change)] = max([abs(change.rise), *(size.get(id(each), 0) for each in change.inside)])
    ranked = sorted((change for level, change in lines if level > 1), key=lambda change: -size[id(change)])
    kept = set(map(id, ranked[: max(MAX_LINES - (len(lines) - len(ranked)), 0)]))
    return [(level, change) for level, change in lines if level <= 1 or id(change) in kept]


def _cells(level: int, change: Change) -> list[str]:
    sides = zip((change.before, change.after), change.intervals, strict=True)
    before, after = times = [None if side is None else interval.value for side, interval in sides]
    for_a_call = (
        time / calls if time is not None and calls else None
        for time, calls in zip(times, change.calls, strict=True)
    )
    return [
        "  " * level + shortened(change.name, 40),
        *map(milliseconds, times),
        f"{after / before:.3f}" if before and after is not None else "-",
        *map(milliseconds, for_a_call),
        "" if change.is_remainder else change.verdict,
    ]


def _largest_changes(changes: list[Change], top: int) -> list[str]:
    """By what the rows inside each do not explain."""
    own = [
        (change.rise - sum(each.rise for each in change.inside), change)
        for change in changes
        if change.verdict not in ("within noise", "partly fused")
    ]
    cells = [
        ["+" if rise > 0 else "-", milliseconds(abs(rise)), shortened(change.path, 90)]
        for rise, change in sorted(own, key=lambda each: -abs(each[0]))[:top]
        if rise
    ]
    return (
        ["Largest changes in a range's own time:", *table(["", "", ""], cells, ">><").splitlines()[1:]]
        if cells
        else []
    )


def _notes(before: Record, after: Record) -> Iterator[str]:
    if any(each.compilations and each.compilations.total_ms for each in (before, after)):
        for side, record in (("A", before), ("B", after)):
            yield from (f"{side}: {line}" for line in compiling(record.compilations))
    if len({row.clock for record in (before, after) for row in record.rows if row.count}) > 1:
        yield "The rows are by different clocks."
    if different := differences(before.origin, after.origin):
        yield f"The runs differ:\n{table(['', 'A', 'B'], different, '<<<')}"
