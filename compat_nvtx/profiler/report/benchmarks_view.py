"""Compare two benchmark records side by side."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from ...util.errors import InputError
from ...util.tables import duration
from ..record.benchmarks import PerfResult, SessionData
from .changes import Change
from .comparison import Difference
from .comparison_view import table_of_differences
from .document import Block, Column, Notes, Section, Table
from .estimates import around

_ALWAYS_DIFFERENT = ("start", "end")
_COLUMNS = (
    Column("result", is_text=True),
    *map(Column, ("A", "B", "B/A", "noise")),
    Column("verdict", is_text=True),
)


class Pair(NamedTuple):
    before: PerfResult
    after: PerfResult

    @property
    def noise(self) -> float | None:
        """Return how far the ratio of the medians moves if each moves by half its interquartile range.

        This does not shrink with more samples, as a standard error would: runs differ by more than that.
        """
        before, after = self
        if not before.median_seconds or before.iqr_seconds is None or after.iqr_seconds is None:
            return None
        ratio = after.median_seconds / before.median_seconds
        return math.hypot(ratio * before.iqr_seconds, after.iqr_seconds) / 2 / before.median_seconds

    @property
    def change(self) -> Change:
        before, after = self
        name = before.name if before.name == after.name else f"{before.name} -> {after.name}"
        margin = (self.noise or 0) * before.median_seconds
        return Change(name, name, around(before.median_seconds), around(after.median_seconds, margin))


def pair_up(before: Sequence[PerfResult], after: Sequence[PerfResult]) -> list[Pair]:
    """Pair the results by name. Two records with one result each are paired regardless of name."""
    if len(before) == len(after) == 1:
        return [Pair(before[0], after[0])]
    by_name = {result.name: result for result in after}
    if pairs := [Pair(result, by_name[result.name]) for result in before if result.name in by_name]:
        return pairs
    raise InputError("the two records have no result name in common")


def benchmarks_view(
    before: Sequence[PerfResult], after: Sequence[PerfResult], pairs: Sequence[Pair]
) -> Section:
    paired = {result.name for pair in pairs for result in pair}
    notes = []
    for side, results in (("A", before), ("B", after)):
        if alone := [result.name for result in results if result.name not in paired]:
            notes.append(f"Only in {side}: {', '.join(alone)}")
    blocks: list[Block] = [Table("results", "Results", _COLUMNS, list(map(_cells, pairs))), Notes(notes)]
    if found := _differences(pairs):
        blocks.append(table_of_differences("The environments differ", found))
    else:
        blocks.append(Notes(["The environments are the same."]))
    return Section(blocks)


def _cells(pair: Pair) -> list[str]:
    change, has_a_ratio = pair.change, pair.before.median_seconds > 0
    return [
        change.name,
        duration(pair.before.median_seconds),
        duration(pair.after.median_seconds),
        f"{change.reading.ratio:.3f}" if has_a_ratio else "-",
        "unknown" if pair.noise is None else f"+-{pair.noise:.3f}",
        change.verdict if has_a_ratio else "no ratio",
    ]


def _differences(pairs: Sequence[Pair]) -> list[Difference]:
    names = [field.name for field in dataclasses.fields(SessionData) if field.name not in _ALWAYS_DIFFERENT]
    found = []
    for pair in pairs:
        for name in names:
            before, after = getattr(pair.before.session, name), getattr(pair.after.session, name)
            if before != after:
                found.append(Difference(name, _shown(before), _shown(after)))
    return list(dict.fromkeys(found))


def _shown(value: object) -> object:
    if isinstance(value, tuple):
        return ", ".join(map(str, value)) or "none"
    return "-" if value is None else value
