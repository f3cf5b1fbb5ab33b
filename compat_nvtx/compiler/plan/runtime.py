"""What generated code calls to open and close ranges. Code in the compile caches imports this module."""

import functools
from collections.abc import Callable
from typing import Any

from ...internals import autograd
from ...internals.fallbacks import give_up
from ...internals.frames import call_unseen, never_compiled
from ...listeners import stack
from ...listeners.emitter import Emitter
from ...settings import SETTINGS
from .frames import Frame, thread
from .tags import common_start
from .targets import Slots, Target, resolve

_MAX_CACHED_SLOT_SETS = 256
_TIMED = bool(SETTINGS.timing)
_NO_SLOTS = Slots()

_Move = tuple[tuple[Emitter, ...], Target]
"""What closes, innermost first, and what then opens."""


class _Moves(dict[str | None, dict[str | None, _Move]]):
    """For one set of slots, the move from each tag to each that has followed it. None is for nothing open."""

    def __init__(self, slots: Slots, backward: bool) -> None:
        self._slots, self._backward = slots, backward
        self._targets: dict[str | None, Target] = {None: ()}

    def add(self, start: str | None, end: str | None) -> _Move:
        for tag in (start, end):
            if tag is not None and tag not in self._targets:
                self._targets[tag] = resolve(tag, self._slots, self._backward)
        current, target = self._targets[start], self._targets[end]
        depth = len(common_start([tuple(instance for instance, _ in each) for each in (current, target)]))
        move = tuple(emitter for _, emitter in reversed(current[depth:])), target[depth:]
        self.setdefault(start, {})[end] = move
        return move


_moves: dict[tuple[Slots, bool], _Moves] = {}


class Run:
    """One execution of a generated function. It owns the ranges that it opens."""

    __slots__ = ("_backward_pass", "_enclosing", "_frame", "_moves", "_slots", "_stack", "_tag", "_timed_in")

    @never_compiled
    def __init__(self, enclosing: str | None, backward: bool, has_slots: bool, has_backward: bool) -> None:
        self._backward_pass: int | None
        frame, self._backward_pass = autograd.saved_by_forward() if backward else (thread.frame, None)
        if frame is None and has_slots:
            call_unseen(give_up, "backward", "the forward call was not found", autograd.LOSS)
        self._slots = _NO_SLOTS if frame is None else frame.slots
        if has_backward and frame is not None and (_TIMED or self._slots.emitters):
            autograd.save_for_backward(frame)
        runs = thread.runs
        self._frame, self._timed_in = frame, None
        if _TIMED:  # each run of a subgraph, such as a loop's body, makes calls of its own
            self._timed_in = Frame() if frame is None or (runs and runs[-1]._frame is frame) else frame
        if len(_moves) >= _MAX_CACHED_SLOT_SETS:
            _moves.clear()
        if (moves := _moves.get(key := (self._slots, backward))) is None:
            moves = _moves[key] = call_unseen(_Moves, *key)
        self._moves = moves
        self._tag = self._enclosing = enclosing
        self._stack = stack.thread.stack
        runs += (self,)

    @never_compiled
    def move_to(self, tag: str | None) -> None:
        """Close and open ranges, so that the next kernel runs inside those of ``tag``."""
        try:
            closing, opening = self._moves[self._tag][tag]
        except KeyError:
            closing, opening = call_unseen(self._moves.add, self._tag, tag)
        self._tag = tag
        entries, frame = self._stack, self._timed_in
        # An emitter that does not time is spelled out here, since calling it would double the cost.
        for emitter in closing:
            if frame is None and entries and entries[-1][0] is self:
                del entries[-1]
                emitter.pop()
            else:
                emitter.close(self)
        for instance, emitter in opening:
            if frame is None:
                entries += ((self, emitter, None),)
                emitter.push()
            else:
                emitter.open(self, frame.pieces(instance, self._backward_pass))

    @never_compiled
    def finish(self) -> None:
        self.move_to(self._enclosing)
        thread.runs.pop()


def unwinding(function: Callable[..., Any]) -> Callable[..., Any]:
    """Generated code that closes its ranges if a kernel raises, or Ctrl-C comes."""

    @functools.wraps(function)
    @never_compiled
    def call(*args: Any, **kwargs: Any) -> Any:
        if (frame := thread.frame) is not None:
            frame.has_run = True
        runs = thread.runs
        depth = len(runs)
        try:
            return function(*args, **kwargs)
        except BaseException:
            while len(runs) > depth:
                call_unseen(stack.close_all_of, runs.pop())
            raise

    return call


def make_call_unwind(module: dict[str, Any]) -> None:
    if callable(module.get("call")):
        module["call"] = unwinding(module["call"])
    else:
        give_up("Inductor", "its code has no function `call`")
