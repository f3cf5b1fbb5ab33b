"""What a frame that Dynamo compiled does around its graph. Dynamo's bytecode calls these functions."""

import threading
from typing import Any, Literal

from ...internals.frames import call_unseen, never_compiled
from ...listeners import markers, stack
from ...listeners.emitter import Emitter
from ...listeners.resumed import Resumed
from ...listeners.stack import Call
from ...listeners.tree import Pieces
from .outcome import cannot_follow, check_first_run
from .targets import Instance, Slots

Kind = Literal["with", "module", "push", "by hand"]
"""How a range was opened. "By hand" is a call of ``__enter__``, such as ``ExitStack`` makes."""
LeftOpen = tuple[Kind, Instance, int]
"""A range that is open when the graph ends. The number is the same for entries of one range object."""


class Frame:
    """One call of a compiled frame. It may run several graphs, as under DDP."""

    __slots__ = ("_calls", "_pieces", "_waiting", "has_run", "previous", "slots")

    @never_compiled
    def __init__(self, emitters: tuple[Any, ...] = (), previous: "Frame | None" = None) -> None:
        self.slots, self.previous, self.has_run = Slots(emitters), previous, False
        self._calls: dict[int | None, Call] = {}
        self._pieces: dict[Instance, Pieces] = {}
        self._waiting: dict[int, list[Call]] = {}

    def inherit(self, slots: tuple[int, ...]) -> None:
        """These slots hold a call that the graph will end, or a range object that may resume one."""
        emitters: list[Any] = list(self.slots.emitters)
        calls: dict[int, Call] = {}
        for slot in slots:
            if (held := emitters[slot]) is not None:
                emitters[slot] = held.emitter
                if call := held if type(held) is Call else held.resumed and held.resumed.take():
                    calls[slot] = call
        parked = [call for call in stack.thread.parked if call.parked_in in calls.values()]
        throughout = dict(enumerate(parked, len(emitters)))
        calls.update(throughout)
        self._calls.update(calls.items())
        self.slots = Slots(
            (*emitters, *(call.emitter for call in parked)),
            tuple(sorted(calls, key=lambda slot: calls[slot].order)),
            tuple(throughout),
        )

    @never_compiled
    def pieces(self, instance: Instance, backward_pass: int | None = None) -> Pieces:
        """What timing joins the pieces of one call by. Each backward pass is a call of its own."""
        call = self._calls.get(instance[1])
        pieces = self._pieces.setdefault(instance, {}) if call is None else call.pieces
        if backward_pass is None:
            return pieces
        if pieces.get("pass") != backward_pass:
            pieces["pass"], pieces["backward"] = backward_pass, {}
        of_backward: Pieces = pieces["backward"]
        return of_backward

    @never_compiled
    def waiting(self, number: int) -> list[Call]:
        return self._waiting.setdefault(number, [])

    def hand_on(self, left_open: tuple[LeftOpen, ...], emitters: tuple[Emitter, ...]) -> None:
        """Leave the thread's ranges as the eager code would have at this point."""
        stack.tracking.start()
        calls = [self._calls[slot] for slot in self.slots.throughout]
        calls = [call for call in calls if stack.unpark(call.owner)]
        interrupted = []
        for (kind, instance, number), emitter in zip(left_open, emitters, strict=True):
            owner = emitter if kind == "by hand" else None
            calls.append(call := self._calls.get(instance[1]) or Call(emitter, self.pieces(instance), owner))
            if kind == "with":
                interrupted.append(call)
                self.waiting(number).append(call)
            elif kind == "push":
                markers.pushed.calls.append(call)
        outer = None
        for call in sorted(calls, key=lambda call: call.order):
            if call in interrupted:
                outer = call
            elif outer is None:
                call.open()
            else:
                call.park_in(outer)


class _Thread(threading.local):
    @never_compiled
    def __init__(self) -> None:
        self.frame: Frame | None = None
        self.runs: list[Any] = []
        """The generated functions that are running, outermost first."""


thread = _Thread()


@never_compiled
def enter_frame(inheriting: tuple[int, ...], *slots: Any) -> Frame:
    # With nothing running, the last frame is one that an exception has ended.
    frame = thread.frame = Frame(slots, thread.frame if thread.runs else None)
    if inheriting:
        call_unseen(frame.inherit, inheriting)
    return frame


@never_compiled
def leave_frame(frame: Frame, unchecked: int, left_open: tuple[LeftOpen, ...], *emitters: Emitter) -> None:
    """``unchecked`` numbers a graph whose backend has not said that it carries ranges, and is otherwise 0."""
    thread.frame, frame.previous = frame.previous, None
    if unchecked:
        check_first_run(unchecked, frame.has_run)
    if left_open or frame.slots.throughout:
        call_unseen(frame.hand_on, left_open, emitters)


@never_compiled
def resume(frame: Frame, number: int, emitter: Emitter, goes_on: bool) -> Resumed:
    return call_unseen(Resumed, emitter, frame.waiting(number), goes_on)


@never_compiled
def take_pushed() -> Call | None:
    """For a graph that pops a range from before its frame. The graph opens it again, as far as it reaches."""
    calls = markers.pushed.calls
    return call_unseen(_take, calls.pop()) if calls else None


@never_compiled
def take_entered(emitter: Emitter) -> Call | None:
    """The same, for a call of ``__exit__``."""
    return call_unseen(_take, emitter)


def _take(owner: Call | Emitter) -> Call | None:
    if call := stack.unpark(owner):
        return call
    position = stack.position_of(owner)
    if position == len(stack.thread.stack) - 1:
        return stack.suspend_from(len(stack.thread.stack) - 1)[0]
    if position is not None:
        cannot_follow("compiled code closes a range from before it, while a later one is still open")
    (owner.emitter if isinstance(owner, Call) else owner).close(owner)
    return None if position is not None or isinstance(owner, Call) else Call(owner)
