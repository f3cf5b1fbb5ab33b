"""What a frame that Dynamo compiled does around its graph. Dynamo's bytecode calls these functions."""

import dataclasses
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

from ...internals.frames import call_unseen, never_compiled
from ...listeners import markers, modules, stack
from ...listeners.emitter import Emitter
from ...listeners.open_paths import current_pass, passes
from ...listeners.recorder import recorder
from ...listeners.resumed import Resumed
from ...listeners.stack import Call
from ...listeners.tree import TIMED, Pieces, pieces_in_pass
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

    previous: "Frame | None" = None
    left_open: tuple[LeftOpen, ...] = ()
    values: tuple[Any, ...] = ()
    """The slots, other than those of modules."""
    paths: modules.Paths = ()
    roots: Sequence[Callable[[], Any]] = ()
    runs = running = 0
    """How many generated functions it has started, and how many of them have not returned."""
    is_over = is_timed = is_exported = is_recomputed = False
    throughout: tuple[int, ...] = ()
    _slots: Slots | None = None
    _calls: Mapping[int | None, Call] = MappingProxyType({})

    def slots(self) -> Slots:
        if self._slots is None:
            self._slots = Slots(self.values, modules.emitters_along(self.paths, self.roots))
        return self._slots

    def inherit(self, slots: tuple[int, ...]) -> None:
        """These slots hold a call that the graph will end, or a range object that may resume one."""
        emitters = list(self.values)
        calls: dict[Any, Call] = {}
        for slot in slots:
            if (held := emitters[slot]) is not None:
                emitters[slot] = held.emitter
                if call := held if type(held) is Call else held.resumed and held.resumed.take():
                    calls[slot] = call
        parked = [call for call in stack.thread.parked if call.parked_in in calls.values()]
        throughout = dict(enumerate(parked, len(emitters)))
        calls.update(throughout)
        self._calls, self.throughout = calls, tuple(throughout)
        self.values = (*emitters, *(call.emitter for call in parked))
        if calls:
            # A call that is timed is timed to its end.
            self.is_timed |= any(call.pieces.get(TIMED) for call in calls.values())
            inherited = tuple(sorted(calls, key=lambda slot: calls[slot].order))
            self._slots = self.slots()._replace(inherited=inherited, throughout=self.throughout)

    def continued(self) -> Continued | None:
        return Continued(tuple(self._calls), self.left_open) if self._calls or self.left_open else None

    def is_one_run(self) -> bool:
        return self.is_over and self.runs == 1

    @never_compiled
    def pieces(self, instance: Any, backward_pass: int | None = None) -> Pieces:
        """What timing joins the pieces of one call by. Each backward pass is a call of its own."""
        call = self._calls.get(instance[1])
        pieces: Pieces = (
            vars(self).setdefault("_pieces", {}).setdefault(instance, {}) if call is None else call.pieces
        )
        return pieces if backward_pass is None else pieces_in_pass(pieces, backward_pass)

    @never_compiled
    def waiting(self, number: int) -> list[Call]:
        calls: list[Call] = vars(self).setdefault("_waiting", {}).setdefault(number, [])
        return calls

    def hand_on(self, emitters: tuple[Emitter, ...]) -> None:
        """Leave the thread's ranges as the eager code would have at this point."""
        stack.tracking.start()
        calls = [self._calls[slot] for slot in self.throughout]
        calls = [call for call in calls if stack.unpark(call.owner)]
        interrupted = []
        for (kind, instance, number), emitter in zip(self.left_open, emitters, strict=True):
            owner = emitter if kind == "by hand" else None
            calls.append(call := self._calls.get(instance[1]) or Call(emitter, self.pieces(instance), owner))
            call.pieces.setdefault(TIMED, self.is_timed)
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
    frame = Frame()
    # With nothing running, the last frame is one that an exception has ended.
    if (last := thread.frame) and last.running:
        frame.previous = last
    thread.frame, frame.is_timed = frame, recorder.on
    if values or left_open:
        frame.left_open, frame.values, frame.paths = left_open, values[:slots], paths
        # A frame outlives its call if that fails or has a backward pass, and must not keep a model alive.
        frame.roots = list(map(weakref.ref, values[slots:]))
    if passes and (backward := call_unseen(current_pass)):
        frame.is_recomputed = call_unseen(backward.is_recomputing)
    if inheriting:
        call_unseen(frame.inherit, inheriting)
    return frame


@never_compiled
def enter_exported() -> Frame:
    frame = enter_frame((), (), (), 0)
    frame.is_exported = True
    return frame


@never_compiled
def leave_frame(frame: Frame, unchecked: int, *emitters: Emitter) -> None:
    """``unchecked`` numbers a graph whose backend has not said that it carries ranges, and is otherwise 0."""
    thread.frame, frame.previous = frame.previous, None
    if unchecked:
        check_first_run(unchecked, frame.runs > 0)
    frame.is_over = True
    if frame.left_open or frame.throughout:
        call_unseen(frame.hand_on, emitters)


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
