"""Shorten row names and group numbered siblings for display. Saved records are never folded."""

import dataclasses
import functools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...kinds import MIXED, OUTSIDE, Phase, RangePath, Role, suffix_of
from ..record.merging import merge_rows
from ..record.rows import Row

# Match a number that is a whole word or path component. Numbers in shapes and in "#2" are not folded.
_NUMBER = re.compile(r"\[[^\]]*\]|#\d+|(?<![^\s./])(\d+)(?![^\s./])")
_STANDS_OUT, _CALLS_BEYOND_NOISE = 1.5, 3
_IN_A_WRAPPER = 0.05
_MAX_MIXED_WIDTH = 40
NUMBERED_LAYERS = "numbered layers"
"""This names folded siblings whose names are only numbers, as in a ``Sequential``."""


class Member(NamedTuple):
    row: Row
    sibling: str
    """This names the numbered sibling that the row is, or is nested in."""


@dataclasses.dataclass(eq=False)
class Group:
    """This is one line of a table: a single row, or the rows of several numbered siblings."""

    name: str
    parent: "Group | None"
    members: list[Member] = dataclasses.field(default_factory=list)
    siblings: int = 1
    inside: list["Group"] = dataclasses.field(default_factory=list)

    @property
    def title(self) -> str:
        if self.siblings == 1:
            return self.name
        name = NUMBERED_LAYERS if self.name == "*" else self.name
        return f"{name} ({self.siblings:,} merged)"

    @functools.cached_property
    def path(self) -> str:
        return self.name if self.parent is None else f"{self.parent.path}/{self.name}"

    @functools.cached_property
    def rows(self) -> list[Row]:
        return [member.row for member in self.members]

    @functools.cached_property
    def merged(self) -> Row:
        return merge_rows(self.rows, self.rows[0].path)

    @property
    def part_ms(self) -> float:
        """Return the steady-state time that it adds to the whole."""
        return 0.0 if self.merged.is_in_other_rows else self.merged.steady_ms

    @property
    def own_ms(self) -> float:
        """Return the steady-state time, excluding nested groups that ran on the same streams."""
        inside = sum(row.steady_ms * row.part_in_parent for group in self.inside for row in group.rows)
        return max(self.part_ms - inside, 0)

    def holds_backward(self) -> bool:
        """Return whether this range encloses a backward pass, at whose end DDP waits for its gradients."""
        return self.merged.phase != "backward" and any(
            each.merged.phase == "backward" for each in self.inside
        )

    def slow_sibling(self) -> str | None:
        """Return the sibling that is much slower than the others, if there is one."""
        usual, at_least = defaultdict[str, float](float), defaultdict[str, float](float)
        for row, sibling in self.members:
            usual[sibling] += row.steady_ms if row.median_ms is None else row.median_ms * row.count
            if len(row.samples_ms) >= _CALLS_BEYOND_NOISE:  # three of its four calls take that long
                at_least[sibling] += row.samples_ms[len(row.samples_ms) // 4] * row.count
        slowest = max(usual, key=usual.__getitem__)
        others = [time for sibling, time in usual.items() if sibling != slowest]
        return slowest if others and at_least[slowest] > _STANDS_OUT * statistics.median(others) else None

    def only_wraps(self) -> "Group | None":
        """Return the only child group, if it is a module with layers and accounts for all calls and time."""
        if len(self.inside) != 1 or self.siblings > 1:
            return None
        (inner,), row = self.inside, self.merged
        is_alike = inner.merged.count == row.count and inner.merged.kind == row.kind == "range"
        is_all = not row.kernels and self.own_ms < _IN_A_WRAPPER * row.steady_ms
        is_a_module = any(each.merged.stem.startswith(f"{inner.merged.stem}.") for each in inner.inside)
        return inner if is_alike and is_all and is_a_module and inner.siblings == 1 else None


def walk(groups: Sequence[Group]) -> Iterator[Group]:
    """Yield each group, followed by its descendants."""
    for group in groups:
        yield group
        yield from walk(group.inside)


class _Likeness(NamedTuple):
    """Siblings are folded together if they share this key."""

    pattern: str
    kind: Role
    phase: Phase
    has_ranges_inside: bool

    def fewest_to_fold(self) -> int:
        if self.has_ranges_inside or self.kind == "mixed":
            return 2
        # Leaves that are only numbers are the layers of a Sequential, which need not be alike.
        return 8 if self.pattern.startswith("*") else 3


class Folding:
    """This arranges rows into a tree of display groups with short names.

    Numbered siblings such as ``layers.0`` and ``layers.1`` become one ``layers.*`` group. The report views
    and the command line's pattern matching use it.
    """

    def __init__(self, rows: Sequence[Row], *, is_folded: bool = True) -> None:
        self._is_folded = is_folded
        self._rows = {row.path: row for row in rows}
        self._children = defaultdict[RangePath, list[Row]](list)
        for row in rows:
            self._children[row.path[:-1]].append(row)
        self.top = self._groups([Member(row, "") for row in self._children[()]], None)
        self.groups = list(walk(self.top))
        self.group_of = {row.path: group for group in self.groups for row in group.rows}

    def short_path(self, path: RangePath) -> str:
        """Return a row's path with the short names that the table uses."""
        if path not in self._rows:
            return "/".join(path)
        return "/".join(self._short_name(self._rows[path[: depth + 1]]) for depth in range(len(path)))

    def name_at(self, path: RangePath) -> str:
        """Return the path of the group that contains a row."""
        if path in self.group_of:
            return self.group_of[path].path
        return "/".join(path) or OUTSIDE.name

    def spellings(self, path: RangePath) -> set[str]:
        """Return each form of a row's path: as saved, with short names, and folded."""
        return {"/".join(path), self.short_path(path), self.group_of[path].path}

    def _short_stem(self, row: Row) -> str:
        if row.kind == "mixed":
            return MIXED + " + ".join(self._short_parts(row))
        return row.stem.removeprefix(self._prefix_of_parent(row))

    def _short_parts(self, row: Row) -> list[str]:
        return ["/".join(part).removeprefix(self._prefix_of_parent(row)) for part in row.parts]

    def _prefix_of_parent(self, row: Row) -> str:
        parent = self._rows.get(row.path[:-1])
        return "" if parent is None else f"{parent.stem}."

    def _short_name(self, row: Row) -> str:
        """Return the row's name without the parts that repeat its parent's name."""
        parent = self._rows.get(row.path[:-1])
        if parent is not None and parent.phase == row.phase:
            return self._short_stem(row)
        return self._short_stem(row) + suffix_of(row.phase)

    def _groups(self, members: list[Member], parent: Group | None) -> list[Group]:
        groups = self._folded(members, parent) if self._is_folded else self._one_each(members, parent)
        for group in groups:
            inside = [
                Member(child, sibling) for row, sibling in group.members for child in self._children[row.path]
            ]
            group.inside = self._groups(inside, group)
        return groups

    def _one_each(self, members: list[Member], parent: Group | None) -> list[Group]:
        return [Group(member.row.path[-1], parent, [member]) for member in members]

    def _folded(self, members: list[Member], parent: Group | None) -> list[Group]:
        named = []
        names_alike = defaultdict[_Likeness, set[str]](set)
        for member in members:
            row, name = member.row, self._short_name(member.row)
            has_ranges_inside = any(child.kind != "mixed" for child in self._children[row.path])
            likeness = _Likeness(without_numbers(name), row.kind, row.phase, has_ranges_inside)
            names_alike[likeness].add(name)
            named.append((member, name, likeness))
        groups: dict[object, Group] = {}
        for member, name, likeness in named:
            siblings = len(names_alike[likeness])
            if siblings >= likeness.fewest_to_fold():
                group = groups.setdefault(likeness, Group(likeness.pattern, parent, siblings=siblings))
                group.members.append(Member(member.row, member.sibling or self._short_stem(member.row)))
            else:
                groups.setdefault((name, member.row.kind), Group(name, parent)).members.append(member)
        self._shorten_mixed([group for group in groups.values() if group.members[0].row.kind == "mixed"])
        return list(groups.values())

    def _shorten_mixed(self, groups: list[Group]) -> None:
        """Shorten long mixed-range names, keeping the ends of the parts that the fewest siblings share."""
        parts_of = {group: self._short_parts(group.members[0].row) for group in groups}
        for group in groups:
            if group.siblings > 1:
                parts_of[group] = list(dict.fromkeys(map(without_numbers, parts_of[group])))
        sharing = Counter(part for parts in parts_of.values() for part in set(parts))
        for group, parts in parts_of.items():
            if len(group.name) <= _MAX_MIXED_WIDTH:
                continue
            kept: list[str] = []
            for part in sorted(parts, key=sharing.__getitem__):
                end = ".".join(part.split(".")[-2:])
                if end in kept:
                    continue
                if not kept or len(MIXED + " + ".join([*kept, end, "..."])) <= _MAX_MIXED_WIDTH:
                    kept.append(end)
            more = len(parts) - len(kept)
            group.name = MIXED + " + ".join(kept) + (f" + {more} more" if more else "")


def without_numbers(name: str) -> str:
    return _NUMBER.sub(lambda match: "*" if match[1] else match[0], name)
