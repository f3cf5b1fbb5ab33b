"""One run of a generated function while someone listens.

If that is NVTX alone, generated code makes the bound ``calls`` itself. Otherwise each listener is an iterator
that does its work for the next boundary, and the code steps them all with one ``next`` of ``moves``. Those of
NVTX and the CPU's clock are made of builtins: no Python runs, so no Ctrl-C can split a boundary.
"""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import compress, repeat, starmap
from time import perf_counter_ns
from typing import Any

import torch

from ..internals.autograd_graph import next_number
from ..internals.compilations import compilations
from ..internals.cuda_graphs import captures, current_capture
from ..internals.flags import PROFILING, is_symbolic
from ..internals.frames import call_unseen, never_compiled
from ..internals.profiler import close_profiler_range, is_recording, open_profiler_range, profiler_flags
from . import captured, forward_log
from .events import CURRENT_DEVICE, Track
from .folding import Calls, Stamps
from .open_paths import innermost, spans
from .recorder import recorder
from .script import Script
from .stack import Several, close_abandoned_in, position_of, suspend_from, thread
from .tree import Pieces

_call = getattr(operator, "call", None) or operator.methodcaller("__call__")  # the former from Python 3.11


class Run(Several):
    __slots__ = ("_compiling", "_handles", "_left", "_script", "_stamps", "calls", "made", "moves")

    moves: Iterator[object]

    @never_compiled
    def __init__(self, script: Script, timed: bool, frame: Calls | None, backward_pass: int | None) -> None:
        self._script, self.made = script, 0
        self._stamps: Stamps | None = None
        self._handles: list[int | None] = []
        self.calls: Sequence[Callable[[], object]] = ()
        numbered = script.records_gradients and torch.is_grad_enabled()
        if (
            script.nvtx_calls
            and script.outline.fits
            and not (numbered or timed or profiler_flags[PROFILING] or captures)
        ):
            self.calls = script.nvtx_calls
        else:
            call_unseen(self._combine_listeners, timed, numbered, frame, backward_pass)
        stack = thread.stack
        stack += ((self, self, None, None, perf_counter_ns() if captures else spans.latest, 0, None, None),)

    def _combine_listeners(
        self, timed: bool, numbered: bool, frame: Calls | None, backward_pass: int | None
    ) -> None:
        script, outline = self._script, self._script.outline
        self._compiling = compilations.total
        self._left: Iterator[int] | None = None
        is_real = bool(outline.pieces) and not is_symbolic()
        listeners = self._time(frame, backward_pass) if timed and is_real else []
        if numbered and is_real:
            listeners.append(_for_autograd(script, frame))
        if outline.pieces and (capture := current_capture()):
            if track := captured.note(capture, script.paths(), outline.pieces):
                listeners.append(self._marking(track))
        if profiler_flags[PROFILING] and is_recording():
            listeners.insert(0, _for_the_profiler(script, self._handles))
        if script.nvtx_calls:
            listeners.insert(0, compress(map(_call, script.nvtx_calls), outline.ends_boundary))
        if self._stamps is not None and len(listeners) == 1:  # the stamps tell how far the run has come
            self.moves = listeners[0]
        else:
            self._left = iter(range(len(outline.moves)))
            self.moves = zip(self._left, *listeners, strict=False)

    def _time(self, frame: Calls | None, backward_pass: int | None) -> list[Iterator[object]]:
        layout = recorder.folder.layout(self._script, innermost(recorder.tree))
        if not recorder.in_steps:
            layout.mark_warm()
            return []
        self._stamps = stamps = Stamps(layout, thread.stack_and_id[1], frame, backward_pass)
        clock = map(stamps.host.append, starmap(perf_counter_ns, repeat(())))
        if not self._script.devices:
            return [clock]
        stamps.track = Track()
        return [clock, self._marking(stamps.track)]

    def _marking(self, track: Track) -> Iterator[object]:
        script = self._script
        devices = script.devices or [CURRENT_DEVICE] * (len(script.outline.moves) - 1)
        return starmap(call_unseen, repeat((track.boundaries(devices, script.switches_streams).__next__,)))

    def _boundaries_left(self) -> int:
        outline = self._script.outline
        if self._left is not None:
            return operator.length_hint(self._left)
        return len(outline.moves) - len(self._stamps.host if self._stamps else ())

    def _open_now(self) -> tuple[int, ...]:
        outline = self._script.outline
        return (
            outline.open_after_call[self.made] if self.calls else outline.open_after[~self._boundaries_left()]
        )

    def open_ranges(self) -> list[tuple[Hashable, Any]]:
        return [((self, number), self._script.emitters[number]) for number in self._open_now()]

    def open(self, owner: object, pieces: Pieces | None = None) -> None:
        stack = thread.stack
        stack += ((self, self, None, None, spans.latest, 0, None, None),)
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
        if self.calls is self._script.nvtx_calls:
            self.calls = [partial(call_unseen, self._under_others, call) for call in self.calls]
        elif not self.calls and type(self.moves) in (zip, map):
            self.moves = starmap(call_unseen, repeat((self._under_others, self.moves.__next__)))

    def _under_others(self, action: Callable[[], object]) -> None:
        position = position_of(self)
        inside = [] if position is None else suspend_from(position + 1)
        action()
        for call in inside:
            call.open()

    @never_compiled
    def step(self) -> None:
        """Pass a boundary, for code that cannot make the calls itself."""
        if not self.calls:
            next(self.moves)
        while self.calls:
            self.made += 1
            self.calls[self.made - 1]()
            if self._script.outline.ends_boundary[self.made - 1]:
                break

    @never_compiled
    def finish(self) -> None:
        if self.calls:
            for _ in self._script.outline.open_after_call[self.made]:
                self.made += 1
                self.calls[self.made - 1]()
        else:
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
def _for_the_profiler(script: Script, handles: list[int | None]) -> Iterator[None]:
    for closing, opening in script.outline.moves:
        for _ in closing:
            call_unseen(close_profiler_range, handles.pop())
        for number in opening:
            handles.append(call_unseen(open_profiler_range, script.emitters[number].name))
        yield


@never_compiled
def _for_autograd(script: Script, frame: Calls | None) -> Iterator[None]:
    """For code that runs torch's ops one by one, whose backward pass is therefore eager."""
    starts: dict[int, int] = {}
    own: dict[int, Pieces] = {}
    for closing, opening in script.outline.moves:
        now = next_number()
        for number in closing:
            if starts[number] != now:
                instance = script.outline.instances[number]
                pieces = own.setdefault(number, {}) if frame is None else frame.pieces(instance, None)
                call_unseen(forward_log.note, starts[number], now, script.emitters[number], pieces)
        for number in opening:
            starts[number] = now
        yield
