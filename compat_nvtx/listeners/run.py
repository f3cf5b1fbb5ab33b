"""One run of a generated function while someone listens.

Each listener is an iterator that does its work for the next boundary, and generated code steps them all with
one ``next``. Those of NVTX and the CPU's clock are made of builtins: no Python runs, so no Ctrl-C can split
a boundary.
"""

import operator
from collections.abc import Hashable, Iterator
from itertools import compress, repeat, starmap
from time import perf_counter_ns
from typing import Any

import torch

from ..internals.compilations import compilations
from ..internals.frames import call_unseen, never_compiled
from ..internals.profiler import close_profiler_range, is_recording, open_profiler_range
from .entries import innermost, spans
from .folding import Calls, Stamps
from .recorder import recorder
from .script import Script
from .stack import Several, close_abandoned_in, position_of, suspend_from, thread
from .tree import Pieces

_call = getattr(operator, "call", None) or operator.methodcaller("__call__")  # the former from Python 3.11


class Run(Several):
    __slots__ = ("_compiling", "_handles", "_left", "_script", "_stamps", "moves")

    def __init__(self, script: Script, calls: Calls | None, backward_pass: int | None) -> None:
        outline = script.outline
        self._script, self._stamps, self._compiling = script, None, compilations.total
        self._handles: list[object] = []
        self._left = iter(range(len(outline.moves)))
        listeners: list[Iterator[object]] = [self._left]
        if script.nvtx_calls:
            listeners.append(compress(map(_call, script.nvtx_calls), outline.ends_boundary))
        if is_recording():
            listeners.append(_for_the_profiler(script, self._handles))
        if recorder.on and outline.pieces:
            layout = recorder.folder.layout(script, innermost())
            if recorder.in_steps:
                self._stamps = stamps = Stamps(layout, thread.stack_and_id[1], calls, backward_pass)
                listeners.append(map(stamps.host.append, starmap(perf_counter_ns, repeat(()))))
                if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
                    stamps.track = recorder.device.track()
                    listeners.append(stamps.track.boundaries())
            else:
                layout.mark_warm()
        self.moves: Iterator[object] = zip(*listeners)  # noqa: B905  (the first alone has the right length)

    def _open_now(self) -> tuple[int, ...]:
        return self._script.outline.open_after[-1 - operator.length_hint(self._left)]

    def open_ranges(self) -> list[tuple[Hashable, Any]]:
        return [((self, number), self._script.emitters[number]) for number in self._open_now()]

    def open(self, owner: object, pieces: Pieces | None = None) -> None:
        stack = thread.stack
        stack += ((self, self, None, None, spans.latest, 0, None),)
        for number in self._open_now():
            self._script.emitters[number].push()

    def close(self, owner: object, pieces: Pieces | None = None) -> None:
        """For NVTX alone, until ``open``."""
        if (position := position_of(self)) is None:
            return
        inside = suspend_from(position + 1)
        del thread.stack[position:]
        for number in reversed(self._open_now()):
            self._script.emitters[number].pop()
        for call in inside:
            call.open()

    def expect_ranges_left_open(self) -> None:
        if type(self.moves) is zip:
            self.moves = self._around_others(self.moves)

    @never_compiled
    def _around_others(self, moves: Iterator[object]) -> Iterator[None]:
        while True:
            position = call_unseen(position_of, self)
            inside = [] if position is None else call_unseen(suspend_from, position + 1)
            next(moves)
            for call in inside:
                call_unseen(call.open)
            yield

    @never_compiled
    def finish(self) -> None:
        if operator.length_hint(self._left) != 1:
            return call_unseen(self.abandon)
        next(self.moves)
        stack = thread.stack
        if stack and stack[-1][0] is self:
            del stack[-1]
        else:
            call_unseen(self.close, self)
        if self._stamps is not None:
            call_unseen(self._count)

    def abandon(self) -> None:
        """Close whatever is open, after an exception."""
        close_abandoned_in(self)
        self.close(self)
        while self._handles:
            close_profiler_range(self._handles.pop())
        if self._stamps is not None:
            self._stamps.cut_short(perf_counter_ns())
            self._count()

    def _count(self) -> None:
        stamps, self._stamps = self._stamps, None
        if stamps is not None:
            stamps.compiled = compilations.total != self._compiling
            recorder.add_run(stamps)


@never_compiled
def _for_the_profiler(script: Script, handles: list[object]) -> Iterator[None]:
    for closing, opening in script.outline.moves:
        for _ in closing:
            call_unseen(close_profiler_range, handles.pop())
        for number in opening:
            handles.append(call_unseen(open_profiler_range, script.emitters[number].name))
        yield
