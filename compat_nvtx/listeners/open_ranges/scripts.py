"""The ranges of one generated function, worked out once, so that a call of it has nothing to decide."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

from ...kinds import Title
from .emitter import SILENT, Emitter


class Piece(NamedTuple):
    range: int
    start: int
    end: int
    """These two are numbers of boundaries."""


class Outline:
    """Which ranges open and close at each boundary. A range is a number here, and has no name yet."""

    def __init__(self, paths: Sequence[Sequence[Hashable]], room: Sequence[int]) -> None:
        """For each boundary, the instances that are open after it, and how many calls its code can make.

        A further boundary closes them all.
        """
        self.instances: list[Hashable] = []
        self.parents: list[int | None] = []
        self.open_after: list[tuple[int, ...]] = [()]
        """For each number of boundaries that have passed."""
        self.moves: list[tuple[tuple[int, ...], tuple[int, ...]]] = []
        """For each boundary: what closes, innermost first, and what then opens."""
        self.pieces: list[Piece] = []
        """In the order in which they close."""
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
        self._put_calls_in_a_row([*room, 0])

    def _put_calls_in_a_row(self, room: list[int]) -> None:
        self.order_of_calls: list[int] = []
        """Where NVTX's calls are in the list [nothing, push of 0, pop of 0, push of 1, ...]."""
        self.ends_boundary: list[bool] = []
        self.boundary_of_call: list[int] = []
        self.open_after_call: list[tuple[int, ...]] = [()]
        self.fits = True
        """Whether the generated code can make these calls itself."""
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
    """An outline with an emitter for each range."""

    __slots__ = ("devices", "emitters", "nvtx_calls", "outline", "records_gradients", "switches_streams")

    def __init__(
        self,
        outline: Outline,
        emitters: Sequence[Emitter],
        devices: Sequence[int],
        switches_streams: bool,
        records_gradients: bool,
    ) -> None:
        self.outline, self.emitters = outline, emitters
        self.devices, self.switches_streams = devices, switches_streams
        self.records_gradients = records_gradients
        self.nvtx_calls: list[Callable[[], object]] = []
        """Every push and pop in a row, or none if no tool would hear them."""
        if any(emitter.events is not SILENT for emitter in emitters):
            calls = [SILENT.push]  # for the places where nothing is to be done
            for emitter in emitters:
                calls += emitter.events.push, emitter.events.pop
            self.nvtx_calls = [calls[index] for index in outline.order_of_calls]

    def paths(self) -> list[tuple[Title, ...]]:
        found: list[tuple[Title, ...]] = []
        for emitter, parent in zip(self.emitters, self.outline.parents, strict=True):
            around = () if parent is None else found[parent]
            found.append((*around, emitter.title))
        return found
