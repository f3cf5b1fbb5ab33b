"""Precompute the ranges of a compiler-generated function, so that running it needs no decisions."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ...kinds import Title
from .emitter import SILENT, Emitter


class Piece(NamedTuple):
    """One uninterrupted period in which a range is open in a generated function."""

    range: int
    start: int
    end: int
    """``start`` and ``end`` are boundary indices."""


class Outline:
    """The schedule of which ranges open and close at each boundary of a generated function.

    Ranges are only numbers here. A ``Script`` adds their names, so one outline can serve calls whose names
    differ.
    """

    def __init__(self, paths: Sequence[Sequence[Hashable]], room: Sequence[int]) -> None:
        """Build the schedule, and add a final boundary that closes every range.

        For each boundary, ``paths`` lists the range instances that are open after it, and ``room`` is how
        many NVTX calls the generated code can make there.
        """
        self.instances: list[Hashable] = []
        self.parents: list[int | None] = []
        self.open_after: list[tuple[int, ...]] = [()]
        """Entry ``n`` lists the ranges that are open after ``n`` boundaries."""
        self.moves: list[tuple[tuple[int, ...], tuple[int, ...]]] = []
        """For each boundary, this lists the ranges that close, innermost first, and those that open."""
        self.pieces: list[Piece] = []
        """The pieces are listed in the order in which they close."""
        self._numbers: dict[tuple[int | None, Hashable], int] = {}
        starts: dict[int, int] = {}
        for boundary, path in enumerate([*paths, ()]):
            before, after = self.open_after[-1], self._numbered(path)
            depth = sum(map(operator.eq, before, after))  # a number stands for its parents too
            closing, opening = before[depth:][::-1], after[depth:]
            self.pieces += (Piece(number, starts[number], boundary) for number in closing)
            starts.update(dict.fromkeys(opening, boundary))
            self.moves.append((closing, opening))
            self.open_after.append(after)
        self._flatten_nvtx_calls([*room, 0])

    def _flatten_nvtx_calls(self, room: list[int]) -> None:
        """Flatten all boundaries into one sequence of NVTX calls, padded with no-ops."""
        self.order_of_calls: list[int] = []
        """Each NVTX call is an index into the list [no-op, push 0, pop 0, push 1, ...]."""
        self.ends_boundary: list[bool] = []
        self.boundary_of_call: list[int] = []
        self.open_after_call: list[tuple[int, ...]] = [()]
        self.fits = True
        """This is true if the generated code has room to make these calls itself."""
        for boundary, ((closing, opening), size) in enumerate(zip(self.moves, room, strict=True)):
            group = [2 * number + 2 for number in closing] + [2 * number + 1 for number in opening] or [0]
            self.fits &= not size or len(group) <= size
            group += [0] * (size - len(group))
            for index in group:
                now = self.open_after_call[-1]
                self.open_after_call.append((*now, index // 2) if index % 2 else now[:-1] if index else now)
            self.order_of_calls += group
            self.boundary_of_call += [boundary] * len(group)
            self.ends_boundary += [False] * (len(group) - 1) + [True]

    def _numbered(self, path: Sequence[Hashable]) -> tuple[int, ...]:
        numbers: list[int] = []
        for instance in path:
            parent = numbers[-1] if numbers else None
            numbers.append(self._numbers.setdefault((parent, instance), len(self.instances)))
            if numbers[-1] == len(self.instances):
                self.instances.append(instance)
                self.parents.append(parent)
        return tuple(numbers)


class Script:
    """An ``Outline`` together with an emitter for each range. A ``Run`` executes it."""

    __slots__ = (
        "devices",
        "emitters",
        "is_part",
        "nvtx_calls",
        "outline",
        "records_gradients",
        "switches_streams",
    )

    def __init__(
        self,
        outline: Outline,
        emitters: Sequence[Emitter],
        devices: Sequence[int],
        switches_streams: bool,
        records_gradients: bool,
        is_part: bool,
    ) -> None:
        self.outline, self.emitters = outline, emitters
        self.devices, self.switches_streams = devices, switches_streams
        self.records_gradients = records_gradients
        self.is_part = is_part
        """This is true if other generated functions run the rest of the same graph."""
        self.nvtx_calls: list[Callable[[], object]] = []
        """This lists every push and pop in order. It is empty if no NVTX tool would receive them."""
        if any(emitter.events is not SILENT for emitter in emitters):
            calls = [SILENT.push]  # index 0 is the no-op
            for emitter in emitters:
                calls += emitter.events.push, emitter.events.pop
            self.nvtx_calls = [calls[index] for index in outline.order_of_calls]

    def paths(self) -> list[tuple[Title, ...]]:
        """Return the path of each range, starting at the outermost range in this function."""
        found: list[tuple[Title, ...]] = []
        for emitter, parent in zip(self.emitters, self.outline.parents, strict=True):
            around = () if parent is None else found[parent]
            found.append((*around, emitter.title))
        return found
