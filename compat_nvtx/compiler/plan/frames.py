"""Runtime helpers that a Dynamo-compiled frame calls from its bytecode, before and after its graph."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Literal

from ...internals import autograd
from ...internals.skip_dynamo import call_without_dynamo, never_compiled, without_dynamo
from ...listeners.open_ranges import blocks, paired
from ...listeners.open_ranges.calls import Call, SplitCall, current, current_pass, nested_in
from ...listeners.open_ranges.emitter import Emitter
from ...listeners.open_ranges.registry import registry
from . import module_ranges
from .outcome import cannot_follow, check_first_run
from .resumed import Resumed
from .split import SplitGraph
from .targets import Instance, Slots

Kind = Literal["with", "module", "push", "by hand"]
"""How a range was opened. "by hand" means an explicit call of ``__enter__``, as ``ExitStack`` makes."""
LeftOpen = tuple[Kind, Instance, int]
"""A range that is still open when the graph ends.

The number identifies the range object of a ``with`` block, so nested entries into one object share it.
"""


class Frame:
    """The runtime state of one call of a function that Dynamo compiled.

    ``enter_frame`` creates it before the graph runs. Generated code reads this call's range names from its
    slots, and ``leave_frame`` passes ranges that are still open on to the code that follows. One frame may
    run several graphs, as under DDP.

    Most calls have no listener, so module ranges are looked up only on demand.
    """

    previous: "Frame | None" = None
    left_open: tuple[LeftOpen, ...] = ()
    values: tuple[Any, ...] = ()
    """The emitter (a range's name and NVTX functions) in each slot. Modules are found via ``routes``."""
    routes: module_ranges.Routes = ()
    roots: Sequence[Callable[[], Any]] = ()
    runs = running = 0
    """The number of generated functions that have started, and the number that have not yet returned."""
    is_over = is_timed = is_exported = is_recomputed = False
    throughout: tuple[int, ...] = ()
    """The slots of ranges that were opened earlier and surround the whole graph, but are in no tag."""
    split: SplitGraph | None = None
    _slots: Slots | None = None
    _calls: Mapping[int | None, Call] = MappingProxyType({})

    def slots(self) -> Slots:
        if self._slots is None:
            self._slots = Slots(self.values, module_ranges.emitters_along(self.routes, self.roots))
        return self._slots

    def inherit(self, slots: tuple[int, ...]) -> None:
        """Take over the ranges that were opened before this frame, such as before a graph break.

        Each of ``slots`` holds a ``Call`` that the graph will close, or a range object that may resume one.
        Ranges that were pushed inside those calls, and set aside at the break, get new slots.
        """
        emitters = list(self.values)
        calls: dict[Any, Call] = {}
        for slot in slots:
            if (held := emitters[slot]) is not None:
                emitters[slot] = held.emitter
                if call := held if type(held) is Call else held.resumed and held.resumed.take():
                    calls[slot] = call
        parked = [call for call in current.thread.parked if call.parked_in in calls.values()]
        throughout = dict(enumerate(parked, len(emitters)))
        calls.update(throughout)
        self._calls, self.throughout = calls, tuple(throughout)
        self.values = (*emitters, *(call.emitter for call in parked))
        if calls:
            # A call that was timed when it began stays timed until it ends.
            self.is_timed |= any(call.is_timed for call in calls.values())
            inherited = tuple(sorted(calls, key=lambda slot: calls[slot].order))
            self._slots = self.slots()._replace(inherited=inherited, throughout=self.throughout)

    def is_continued(self) -> bool:
        """Return whether any range began before this frame's graph or stays open after it."""
        return bool(self._calls or self.left_open)

    def crosses_a_break(self, instance: Any) -> bool:
        return instance[1] in self._calls or any(each == instance for _, each, _ in self.left_open)

    def is_one_run(self) -> bool:
        return self.is_over and self.runs <= 1 and self.split is None

    def pieces(self, instance: Any, backward_pass: int | None = None) -> SplitCall:
        """Return the ``SplitCall`` that lets timing count the pieces of an interrupted range as one call.

        Each backward pass gets its own.
        """
        call = self._calls.get(instance[1])
        own = vars(self).setdefault("_pieces", {})
        pieces: SplitCall = (call and call.pieces) or own.setdefault(instance, SplitCall(self.is_timed))
        return pieces if backward_pass is None else pieces.in_pass(backward_pass, is_timed=True)

    @never_compiled
    def waiting(self, number: int) -> list[Call]:
        """Return the interrupted calls of range object ``number``, which resume after the graph break."""
        calls: list[Call] = vars(self).setdefault("_waiting", {}).setdefault(number, [])
        return calls

    def hand_on(self, emitters: tuple[Emitter | None, ...]) -> None:
        """Leave the thread's open ranges as eager execution would have left them at the end of the graph."""
        calls = [self._calls[slot] for slot in self.throughout]
        calls = [call for call in calls if call.unpark()]
        interrupted = []
        for (kind, instance, number), emitter in zip(self.left_open, emitters, strict=True):
            if emitter is None:  # the module is not annotated
                continue
            calls.append(call := self._calls.get(instance[1]) or Call(emitter, self.pieces(instance)))
            if kind == "with":
                interrupted.append(call)
                self.waiting(number).append(call)
            elif kind == "push":
                call.thread.pushed[call] = None
            else:
                call.entered_as = emitter
        outer = None
        for call in sorted(calls, key=lambda call: call.order):
            if call in interrupted:
                outer = call
            elif outer is None:
                call.open()
            else:
                call.park_in(outer)


class _CurrentFrame(threading.local):
    @never_compiled
    def __init__(self) -> None:
        self.frame: Frame | None = None


thread = _CurrentFrame()


@never_compiled
def enter_frame(
    inheriting: tuple[int, ...],
    left_open: tuple[LeftOpen, ...],
    routes: module_ranges.Routes,
    slots: int,
    *values: Any,
) -> Frame:
    """Create the thread's current ``Frame`` before a graph runs.

    The first ``slots`` items of ``values`` fill the slots. The rest are the root modules of ``routes``.
    """
    frame = Frame()
    # A frame that is still current either encloses this one, or was ended by an exception that skipped
    # `leave_frame`. Only in the first case is one of its generated functions running.
    if (last := thread.frame) and last.running:
        frame.previous = last
    elif last and last.split:
        last.split.before_function()
    thread.frame, frame.is_timed = frame, registry.is_timing
    if values or left_open:
        frame.left_open, frame.values, frame.routes = left_open, values[:slots], routes
        # Use weak references, since the frame outlives a call that raises or has a backward pass, and must
        # not keep the model alive.
        frame.roots = list(map(weakref.ref, values[slots:]))
    if autograd.shared_passes and (backward := call_without_dynamo(current_pass)):
        frame.is_recomputed = call_without_dynamo(backward.is_recomputing)
    if inheriting:
        call_without_dynamo(frame.inherit, inheriting)
    return frame


@contextlib.contextmanager
def running_exported() -> Iterator[None]:
    """Run an exported program in its own frame, separate from any compiled code that calls it.

    Submodules of the program share that frame.
    """
    last = thread.frame
    frame = last if last and last.is_exported and last.running else enter_frame((), (), (), 0)
    frame.is_exported = True
    frame.runs, frame.running = frame.runs + (frame is last), frame.running + 1
    try:
        yield
    finally:
        frame.running -= 1
        if frame is not last:
            leave_frame(frame, 0)


@never_compiled
def leave_frame(frame: Frame, unchecked: int, *emitters: Emitter) -> None:
    """End ``frame`` after its graph has run, and pass on the ranges that are still open.

    ``unchecked`` is the graph's number if its backend has not confirmed that it emits ranges, or else 0.
    """
    thread.frame, frame.previous = frame.previous, None
    if frame.split:
        frame.split.finish()
    if unchecked:
        check_first_run(unchecked, frame.runs > 0)
    frame.is_over = True
    if frame.left_open or frame.throughout:
        call_without_dynamo(frame.hand_on, emitters)


@never_compiled
def resume(frame: Frame, number: int, goes_on: bool) -> Resumed:
    """Return the object that reopens the ``with`` block of range object ``number`` after a graph break.

    ``goes_on`` is true for the instruction that broke the graph, and false for the resume function.
    """
    return call_without_dynamo(Resumed, frame.waiting(number), goes_on)


@without_dynamo
def take_pushed() -> Call | None:
    """Suspend and return the pushed call that the graph will pop. The graph reopens it until the pop."""
    return _take_over_eager_range(paired.take_pushed())


@without_dynamo
def take_entered(emitter: Emitter) -> Call | None:
    """Suspend and return the call that the graph will close with an explicit ``__exit__``."""
    return _take_over_eager_range(blocks.take_entered(emitter))


def _take_over_eager_range(call: Call | None) -> Call | None:
    """Suspend a range that eager code opened, so that compiled code can continue and close it."""
    if call is not None and nested_in(call):
        cannot_follow("compiled code closes a range from before it, while a later one is still open")
        call.close()
        return None
    if call is not None:
        call.suspend()
    return call
