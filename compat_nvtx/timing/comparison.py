"""Two timing records side by side, by the steady time of each range in a step."""

import dataclasses
import math

from ..errors import InputError
from ..labels import MIXED
from ..listeners.open_ranges.calls import RangePath
from .folding import without_suffix
from .outside import OUTSIDE
from .rows import Record, Row, whole_steady_ms
from .shapes import without_shape

# For a normal distribution: half the interquartile range, over the distance from the median to p95.
_HALF_IQR_PER_TAIL = 0.41


@dataclasses.dataclass(frozen=True)
class Change:
    path: RangePath
    before_ms: float | None
    after_ms: float | None
    noise: float | None = None
    """How far the ratio moves when each side moves by half its calls' interquartile range."""
    is_fused: bool = False
    """Whether on one side some of its work is in a mixed row outside it."""
    step_ms: float | None = None
    """For what is left of a step, which has no noise: the whole step before, by which its rise is judged."""

    @property
    def ratio(self) -> float | None:
        return self.after_ms / self.before_ms if self.before_ms and self.after_ms is not None else None

    @property
    def verdict(self) -> str:
        if self.before_ms is None or self.after_ms is None:
            return f"only in {'B' if self.before_ms is None else 'A'}"
        if self.is_fused or self.ratio is None:
            return "partly fused" if self.is_fused else "no ratio"
        if abs(self.ratio - 1) <= (self.noise or 0):
            return "within noise"
        return "slower" if self.ratio > 1 else "faster"

    def regressed(self, percent: float) -> bool:
        rise = (self.after_ms or 0) - (self.before_ms or 0)
        return self.verdict == "slower" and rise > (self.step_ms or self.before_ms or 0) * percent / 100


def steps_of(record: Record) -> int:
    """With no steps marked, each call of the largest row that repeats is one."""
    repeated = [row for row in record.rows if row.count > 1]
    return record.step_count or (max(repeated, key=lambda row: row.steady_ms or 0).count if repeated else 1)


def changes(before: Record, after: Record) -> list[Change]:
    """The largest first."""
    before, after = _with_shapes_joined(before, after), _with_shapes_joined(after, before)
    sides = [
        {row.path: row for row in each.rows if row.count and not row.unsplit_count}
        for each in (before, after)
    ]
    if not sides[0].keys() & sides[1].keys():
        raise InputError("the two records have no range in common")
    fused, found = {path for path, _ in _fused(before) ^ _fused(after)}, []
    counts = steps_of(before), steps_of(after)
    for path in dict.fromkeys([*sides[0], *sides[1]]):
        rows = [side.get(path) for side in sides]
        times = [
            None if row is None else (row.steady_ms or 0) / count
            for row, count in zip(rows, counts, strict=True)
        ]
        change = Change(path, times[0], times[1], is_fused=path in fused)
        spreads = [spread for row in rows if row and (spread := _spread(row)) is not None]
        if change.ratio is not None and len(spreads) == 2:
            change = dataclasses.replace(change, noise=change.ratio * math.hypot(*spreads))
        if path == (OUTSIDE,):
            change = dataclasses.replace(change, step_ms=whole_steady_ms(before.rows) / counts[0])
        found.append(change)
    return sorted(found, key=lambda each: -abs((each.after_ms or 0) - (each.before_ms or 0)))


def _with_shapes_joined(record: Record, other: Record) -> Record:
    """A model that ``other`` has not split by shape is one row here too, with its commonest shape's noise."""
    own, others = ({without_suffix(row.path[-1])[0] for row in each.rows} for each in (record, other))

    def joined(name: str) -> str:
        stem, suffix = without_suffix(name)
        plain = without_shape(stem)
        return plain + suffix if plain in others and plain not in own and stem not in others else name

    rows: dict[RangePath, list[Row]] = {}
    for row in record.rows:
        rows.setdefault(tuple(map(joined, row.path)), []).append(row)
    return dataclasses.replace(
        record,
        rows=tuple(
            dataclasses.replace(
                max(parts, key=lambda row: row.count),
                path=path,
                steady_ms=sum(row.steady_ms or 0 for row in parts),
                unsplit_count=sum(row.unsplit_count for row in parts),
            )
            for path, parts in rows.items()
        ),
    )


def _spread(row: Row) -> float | None:
    if not row.median_ms or row.p95_ms is None or row.count - row.first_count < 2:
        return None
    return _HALF_IQR_PER_TAIL * max(row.p95_ms / row.median_ms - 1, 0)


def _fused(record: Record) -> set[tuple[RangePath, RangePath]]:
    """Each range that has lost work to a mixed row, with that row."""
    found = set()
    for row in record.rows:
        name, suffix = without_suffix(row.path[-1])
        for part in name.removeprefix(MIXED).split(" + ") if name.startswith(MIXED) else ():
            for other in record.rows:
                inner, depth = without_suffix(other.path[-1]), len(row.path) - 1
                is_beside = (
                    other.path[:depth] == row.path[:-1] and len(other.path) > depth and inner[1] == suffix
                )
                if is_beside and any(f"{each}.".startswith(f"{inner[0]}.") for each in part.split("/")):
                    found.add((other.path, row.path))
    return found
