"""Rows as a reader wants them: short names, and one row for numbered siblings. Files are never folded."""

import dataclasses
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

from ..labels import BACKWARD, MIXED, RECOMPUTE
from ..listeners.open_ranges.calls import RangePath
from .rows import Row, part_in_parent

# A number that is a word or a part of a path. Those of a shape, or of "#2", tell different things apart.
_NUMBER = re.compile(r"\[[^\]]*\]|#\d+|(?<![^\s./])(\d+)(?![^\s./])")
_STANDS_OUT = 1.5
_MAX_MIXED_WIDTH = 40


@dataclasses.dataclass
class Line:
    name: str
    rows: list[tuple[str, Row]]
    """Each with the name of the numbered sibling that it is, or is in."""
    siblings: int = 1
    inside: list["Line"] = dataclasses.field(default_factory=list)

    @property
    def title(self) -> str:
        return self.name + f" x{self.siblings:,}" * (self.siblings > 1)

    def total(self, field: str) -> float:
        return float(sum(getattr(row, field) or 0 for _, row in self.rows))

    @property
    def own_ms(self) -> float:
        """Its steady time, less that of the lines inside on its streams."""
        inside = ((row.steady_ms or 0) * part_in_parent(row) for each in self.inside for _, row in each.rows)
        return max(self.total("steady_ms") - sum(inside), 0)

    def standing_out(self) -> str | None:
        times: defaultdict[str, float] = defaultdict(float)
        for member, row in self.rows:
            times[member] += row.steady_ms or 0 if row.median_ms is None else row.median_ms * row.count
        slowest = max(times, key=times.__getitem__)
        others = [time for member, time in times.items() if member != slowest]
        return slowest if others and times[slowest] > _STANDS_OUT * statistics.median(others) else None

    def walk(self, above: tuple["Line", ...] = ()) -> Iterator[tuple["Line", ...]]:
        """The way to each line inside, parents first."""
        for each in self.inside:
            yield (*above, each)
            yield from each.walk((*above, each))


Way = tuple[Line, ...]
"""A line, after those that it lies in."""


def name_of(way: Way) -> str:
    return "/".join(line.name for line in way)


def as_lines(rows: Sequence[Row], *, fold: bool) -> Line:
    children = defaultdict(list)
    for row in rows:
        children[row.path[:-1]].append(row)
    return Line("", [], inside=_lines([("", row) for row in children[()]], children, fold))


def _lines(rows: list[tuple[str, Row]], children: dict[RangePath, list[Row]], fold: bool) -> list[Line]:
    named = [(short_name(row.path) if fold else row.path[-1], member, row) for member, row in rows]
    alike = defaultdict(set)
    for name, _, row in named:
        alike[_pattern(name), _insides(row, children)].add(name)
    lines: dict[object, Line] = {}
    for name, member, row in named:
        key = _pattern(name), _insides(row, children)
        # Leaves that are only numbers are the layers of a Sequential, which need not be alike.
        least = 2 if key[1] or name.startswith(MIXED) else 8 if name[:1].isdigit() else 3
        if fold and len(alike[key]) >= least:
            line = lines.setdefault(key, Line(key[0], [], len(alike[key])))
            line.rows.append((member or without_suffix(name)[0], row))
        else:
            lines.setdefault(name, Line(name, [])).rows.append((member, row))
    for line in lines.values():
        inside = [(member, child) for member, row in line.rows for child in children[row.path]]
        line.inside = _lines(inside, children, fold)
    if fold:
        _shorten_mixed([line for line in lines.values() if line.name.startswith(MIXED)])
    return list(lines.values())


def _pattern(name: str) -> str:
    return _NUMBER.sub(lambda match: "*" if match[1] else match[0], name)


def _insides(row: Row, children: dict[RangePath, list[Row]]) -> bool:
    return any(not child.path[-1].startswith(MIXED) for child in children[row.path])


def without_suffix(name: str) -> tuple[str, str]:
    suffix = next((f" {each}" for each in (BACKWARD, RECOMPUTE) if name.endswith(f" {each}")), "")
    return name.removesuffix(suffix), suffix


def short_name(path: RangePath) -> str:
    """Without what it repeats of its parent's."""
    (name, suffix), (parent, parents_suffix) = map(without_suffix, (path[-1], path[-2] if path[1:] else ""))
    if name.startswith(MIXED):
        parts = (part.removeprefix(f"{parent}.") for part in name.removeprefix(MIXED).split(" + "))
        name = MIXED + " + ".join(parts)
    return name.removeprefix(f"{parent}.") + suffix * (suffix != parents_suffix)


def short_path(path: RangePath) -> str:
    return "/".join(short_name(path[: depth + 1]) for depth in range(len(path)))


def paths_called(
    runs: Iterable[Sequence[Row]], matching: Callable[[Iterable[str]], set[str]]
) -> set[RangePath]:
    """The paths that match in any way in which they are shown: as in a file, with short names, or folded."""
    spellings = [
        (row.path, {"/".join(row.path), short_path(row.path), name_of(way)})
        for rows in runs
        for way in as_lines(rows, fold=True).walk()
        for _, row in way[-1].rows
    ]
    matched = matching(name for _, names in spellings for name in names)
    return {path for path, names in spellings if matched & names}


def _shorten_mixed(lines: list[Line]) -> None:
    """A long name keeps the parts that the fewest of its siblings have, by the ends of their paths."""
    parts = [line.name.removeprefix(MIXED).split(" + ") for line in lines]
    sharing = Counter(part for own in parts for part in set(own))
    for line, own in zip(lines, parts, strict=True):
        if len(line.name) > _MAX_MIXED_WIDTH:
            kept: list[str] = []
            for part in sorted(own, key=sharing.__getitem__):
                end = ".".join(part.split(".")[-2:])
                if not kept or len(MIXED + " + ".join([*kept, end])) <= _MAX_MIXED_WIDTH - 6:
                    kept.append(end)
            line.name = MIXED + " + ".join(kept) + " + ..." * (len(kept) < len(own))
