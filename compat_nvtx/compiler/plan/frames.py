"""What a frame that Dynamo compiled does around its graph. Dynamo's bytecode calls these functions."""

import dataclasses
import threading
import weakref
from typing import Any, Literal

from ...internals.frames import call_unseen, never_compiled
from ...listeners import markers, modules, stack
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


@dataclasses.dataclass(frozen=True)
class Continued:
    """The instances that began before a frame, or go on after it."""

    slots: tuple[int | None, ...]
    left_open: tuple[LeftOpen, ...]

    def __contains__(self, instance: Any) -> bool:
        return instance[1] in self.slots or any(instance == each for _, each, _ in self.left_open)


class Frame:
    """One call of a compiled frame. It may run several graphs, as under DDP.

    Most calls have no listener, so nothing is looked up before one asks.
    """

    __slots__ = (
        *("_calls", "_left_open", "_paths", "_pieces", "_roots", "_slots", "_values", "_waiting"),
        *("has_slots", "is_over", "previous", "running", "runs"),
    )

    @never_compiled
    def __init__(
        self,
        left_open: tuple[LeftOpen, ...],
        paths: modules.Paths,
        roots: list[Any],
        values: tuple[Any, ...],
        previous: "Frame | None",
    ) -> None:
        self._left_open, self._paths, self._roots, self._values = left_open, paths, roots, values
        self.previous, self.has_slots, self.is_over = previous, bool(values or paths), False
        self.runs = self.running = 0
        """How many generated functions it has started, and how many of them have not returned."""
        self._slots: Slots | None = None
        self._calls: dict[int | None, Call] = {}
        self._pieces: dict[Any, Pieces] = {}
        self._waiting: dict[int, list[Call]] = {}

    def slots(self) -> Slots:
        if self._slots is None:
            self._slots = Slots(self._values, modules.emitters_along(self._paths, self._roots))
        return self._slots

    def inherit(self, slots: tuple[int, ...]) -> None:
        """These slots hold a call that the graph will end, or a range object that may resume one."""
        emitters = list(self._values)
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
        self._values = (*emitters, *(call.emitter for call in parked))
        if calls:
            inherited = tuple(sorted(calls, key=lambda slot: calls[slot].order))
            self._slots = self.slots()._replace(inherited=inherited, throughout=tuple(throughout))

    def continued(self) -> Continued | None:
        return Continued(tuple(self._calls), self._left_open) if self._calls or self._left_open else None

    def is_one_run(self) -> bool:
        return self.is_over and self.runs == 1

    @never_compiled
    def pieces(self, instance: Any, backward_pass: int | None = None) -> Pieces:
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

    @never_compiled
    def leave(self, emitters: tuple[Emitter, ...]) -> None:
        self.is_over = True
        if self._left_open or (self._slots and self._slots.throughout):
            call_unseen(self._hand_on, emitters)

    def _hand_on(self, emitters: tuple[Emitter, ...]) -> None:
        """Leave the thread's ranges as the eager code would have at this point."""
        stack.tracking.start()
        calls = [self._calls[slot] for slot in (self._slots.throughout if self._slots else ())]
        calls = [call for call in calls if stack.unpark(call.owner)]
        interrupted = []
        for (kind, instance, number), emitter in zip(self._left_open, emitters, strict=True):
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


thread = _Thread()


@never_compiled
def enter_frame(
    inheriting: tuple[int, ...],
    left_open: tuple[LeftOpen, ...],
    paths: modules.Paths,
    slots: int,
    *values: Any,
) -> Frame:
    """``values`` are that many slots, and then the modules that ``paths`` start from."""
    # With nothing running, the last frame is one that an exception has ended.
    previous = last if (last := thread.frame) and last.running else None
    # A frame outlives its call if that fails or has a backward pass, and must not keep a model alive.
    roots = list(map(weakref.ref, values[slots:])) if paths else []
    frame = thread.frame = Frame(left_open, paths, roots, values[:slots], previous)
    if inheriting:
        call_unseen(frame.inherit, inheriting)
    return frame


@never_compiled
def leave_frame(frame: Frame, unchecked: int, *emitters: Emitter) -> None:
    """``unchecked`` numbers a graph whose backend has not said that it carries ranges, and is otherwise 0."""
    thread.frame, frame.previous = frame.previous, None
    if unchecked:
        check_first_run(unchecked, frame.runs > 0)
    frame.leave(emitters)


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
