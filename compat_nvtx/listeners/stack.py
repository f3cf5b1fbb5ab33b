"""Each thread's open ranges, outermost first.

NVTX can only pop the innermost range. So to close any other, those inside it are closed first and then
opened again, each as a further piece of its call.

Python raises ``KeyboardInterrupt`` only when a function starts, a call returns or a loop turns. The stack
is therefore changed without a call, right before NVTX's own, and is true whenever an interrupt arrives.
"""

import contextlib
import itertools
import threading
from collections.abc import Hashable, Iterable, Iterator
from typing import Any

from ..internals.autograd_graph import next_number
from ..internals.frames import never_compiled
from . import forward_log
from .tree import Pieces

Entry = tuple[Any, ...]
"""Who will close it, its emitter, the pieces of its call, its totals, its start, the compile time by then,
the details that ``entries`` keeps, and the number of autograd's next node. Most can be None."""

_order = itertools.count()


class Call:
    """One call of a range that can be closed and opened again."""

    __slots__ = ("emitter", "order", "owner", "parked_in", "pieces")

    def __init__(self, emitter: Any, pieces: Pieces | None = None, owner: object = None) -> None:
        self.emitter = emitter
        self.pieces = {} if pieces is None else pieces
        self.owner = self if owner is None else owner
        self.order = next(_order)
        """A call that began later is inside one that began earlier."""
        self.parked_in: Call | None = None

    def open(self) -> None:
        self.emitter.open(self.owner, self.pieces)

    def park_in(self, outer: "Call") -> None:
        """Wait, closed, for the next piece of ``outer``."""
        self.parked_in = outer
        thread.parked.append(self)


class Several:
    """The owner and emitter of an entry that stands for all the ranges that compiled code has open."""

    __slots__ = ()

    def open_ranges(self) -> list[tuple[Hashable, Any]]:
        """Outermost first: what tells it from other calls, and its emitter."""
        raise NotImplementedError

    def expect_ranges_left_open(self) -> None:
        """One of its kernels opens a range that may outlast the kernel."""
        raise NotImplementedError


class _Thread(threading.local):
    @never_compiled
    def __init__(self) -> None:
        self.stack: list[Entry] = []
        self.parked: list[Call] = []
        self.numbers: list[int] = []
        """For each ``with`` that is not on the stack, the number of autograd's next node when it began."""
        self.bypassed = 0
        """How many a ``with`` in a generator or coroutine has opened, which are not on the stack."""
        self.stack_and_id = self.stack, threading.get_native_id()  # each attribute of a local is slow to get


class _Tracking:
    """A plain ``with`` stays off the stack, which is quicker, until something needs to find it there."""

    __slots__ = ("_for_good", "on", "tracers")

    def __init__(self) -> None:
        self.on = self._for_good = False
        self.tracers: list[None] = []

    def start(self) -> None:
        self.on = self._for_good = True

    @contextlib.contextmanager
    def meanwhile(self) -> Iterator[None]:
        """For a tracer. Another thread's ``with`` that outlasts it is closed, but leaves its entry."""
        self.tracers.append(None)
        self.on = True
        try:
            yield
        finally:
            self.tracers.pop()
            self.on = self._for_good or bool(self.tracers)


thread = _Thread()
tracking = _Tracking()


def position_of(owner: object) -> int | None:
    stack = thread.stack
    return next((index for index in reversed(range(len(stack))) if stack[index][0] is owner), None)


def suspend_from(position: int) -> list[Call]:
    """Close the ranges from ``position`` inwards, and return their calls."""
    calls = [
        owner if type(owner) is Call else Call(emitter, pieces, owner)
        for owner, emitter, pieces, *_ in thread.stack[position:]
    ]
    for call in reversed(calls):
        call.emitter.close(call.owner, call.pieces)
    return calls


def unpark(owner: object) -> Call | None:
    call = next((call for call in reversed(thread.parked) if call.owner is owner), None)
    if call is not None:
        thread.parked.remove(call)
    return call


def close_buried(emitter: Any, owner: object) -> None:
    """Close a range that is not the innermost on the stack."""
    position, is_a_with = position_of(owner), owner is emitter
    if position is not None:
        inside = suspend_from(position + 1)
        emitter.close(owner)
        for call in inside:
            call.open()
    elif unpark(owner) is None and is_a_with:
        close_untracked(emitter, thread.numbers.pop() if emitter.emits and thread.numbers else None)


def close_untracked(emitter: Any, number: int | None) -> None:
    """Close a ``with`` that began before the tracking, or before a fork."""
    position = len(thread.stack)
    while position and type(thread.stack[position - 1][0]) is Call:
        position -= 1
    inside = suspend_from(position)
    emitter.pop()
    if number is not None and number != (now := next_number()):
        forward_log.note(number, now, emitter)
    for call in inside:
        call.open()


def drop_from(stack: list[Entry], owner: object) -> None:
    """For a ``with`` that ends on another thread. NVTX cannot close it from there, and it is not timed."""
    if mine := [entry for entry in stack if entry[0] is owner]:
        stack.remove(mine[-1])


def close_all_of(owner: object) -> None:
    """After an exception, which may have come at any point."""
    while (position := position_of(owner)) is not None:
        close_abandoned_in(owner)
        thread.stack[position][1].close(owner)


def close_abandoned_in(outer: object) -> None:
    """Close each ``with`` inside the range of ``outer``. Ctrl-C leaves one if it comes at the exit."""
    position = position_of(outer)
    for owner, emitter, *_ in reversed([] if position is None else thread.stack[position + 1 :]):
        if owner is emitter:
            emitter.close(owner)


def forget_all() -> None:
    thread.stack.clear()
    thread.parked.clear()
    thread.stack_and_id = thread.stack, threading.get_native_id()


def ranges_in(entry: Entry) -> Iterable[tuple[object, Any]]:
    """An identity and an emitter for each. A run of generated code is one entry, with several."""
    return entry[1].open_ranges() if isinstance(entry[1], Several) else [(id(entry), entry[1])]
