"""What generated code calls to open and close ranges. Code in the compile caches imports this module."""

import functools
from collections.abc import Callable
from typing import Any

from ...internals import autograd
from ...internals.fallbacks import give_up
from ...internals.frames import call_unseen, never_compiled
from ...listeners.stack import close_all_of
from ...settings import SETTINGS
from .frames import Frame, thread
from .targets import Slots, Target, resolve

_MAX_CACHED_SLOT_SETS = 256
_TIMED = bool(SETTINGS.timing)
_NO_SLOTS = Slots()

_targets: dict[tuple[Slots, bool], dict[str, Target]] = {}


class Run:
    """One execution of a generated function. It owns the ranges that it opens."""

    __slots__ = ("_backward_pass", "_base", "_frame", "_open", "_slots", "_targets", "_timed_in")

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
        if len(_targets) >= _MAX_CACHED_SLOT_SETS:
            _targets.clear()
        self._targets = _targets.setdefault((self._slots, backward), {})
        self._open = self._base = () if enclosing is None else self._target(enclosing)
        runs += (self,)

    @never_compiled
    def _target(self, tag: str) -> Target:
        if tag not in self._targets:
            self._targets[tag] = call_unseen(resolve, tag, self._slots, self._backward_pass is not None)
        return self._targets[tag]

    @never_compiled
    def move_to(self, tag: str | None) -> None:
        """Close and open ranges, so that the next kernel runs inside those of ``tag``."""
        target = self._base if tag is None else self._targets.get(tag) or self._target(tag)
        current = self._open
        depth = min(len(current), len(target))
        while depth and current[:depth] != target[:depth]:
            depth -= 1
        for _, closing in reversed(current[depth:]):
            closing.close(self)
        frame = self._timed_in
        for instance, opening in target[depth:]:
            opening.open(self, None if frame is None else frame.pieces(instance, self._backward_pass))
        self._open = target

    @never_compiled
    def finish(self) -> None:
        self.move_to(None)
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
                call_unseen(close_all_of, runs.pop())
            raise

    return call


def make_call_unwind(module: dict[str, Any]) -> None:
    if callable(module.get("call")):
        module["call"] = unwinding(module["call"])
    else:
        give_up("Inductor", "its code has no function `call`")
