"""A call of a range: how it opens and closes, and which calls are open around the running code.

The open calls of a ``contextvars`` context form a chain, from the innermost outwards. A task or a thread that
is given a copy of the context goes on in that chain.
"""

import contextlib
import contextvars
import itertools
import threading
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, NamedTuple

from ...internals import autograd
from ...internals.autograd_graph import next_number
from ...internals.profiler import PROFILING, profiler_flags
from ...internals.skip_dynamo import never_compiled, without_dynamo
from ...kinds import RangePath, Title
from ...util.signals import ignoring, reraise_from_handler
from .emitter import Emitter
from .registry import NOBODY, ActiveListeners, registry

_innermost: "contextvars.ContextVar[Call | None]" = contextvars.ContextVar("compat_nvtx", default=None)
innermost = _innermost.get
"""The call that opened last in this context. Another context may have closed it since."""
_orders = itertools.count()
next_order = _orders.__next__
"""A number that is higher than the ``order`` of every call so far."""


class SplitCall:
    """Ties together the pieces of a call that is interrupted, as by a graph break."""

    __slots__ = ("_backward", "is_timed", "numbers")

    def __init__(self, is_timed: bool) -> None:
        self.is_timed = is_timed
        """Whether timing was on when the call began. That holds for all of its pieces."""
        self.numbers: dict[object, int] = {}
        """The call's number in the totals of each path that it has run in."""
        self._backward: tuple[int, SplitCall] | None = None

    def in_pass(self, backward_pass: int, is_timed: bool) -> "SplitCall":
        """The pieces of this call's backward range. Each backward pass is a call of its own."""
        if self._backward is None or self._backward[0] != backward_pass:
            self._backward = backward_pass, SplitCall(is_timed)
        return self._backward[1]


class ThreadState:
    """What one thread has opened. The dicts are ordered sets."""

    def __init__(self) -> None:
        self.id = threading.get_native_id()
        self.open: dict[Call, None] = {}
        self.pushed: dict[Call, None] = {}
        """The calls of ``range_push`` that await their pop."""
        self.parked: list[Call] = []
        self.nvtx_stack: list[Call] = []
        self.compile_time = 0
        """The nanoseconds that it has spent on compilations, or in a range that waited for one."""


_threads: dict[int, ThreadState] = {}
"""Some of autograd's threads lose their Python state after each hook. The system reuses these keys."""


def all_threads() -> list[ThreadState]:
    return list(_threads.values())


class _Current(threading.local):
    @without_dynamo
    def __init__(self) -> None:
        thread = _threads.get(threading.get_ident())
        if thread is None or thread.id != threading.get_native_id():
            thread = _threads[threading.get_ident()] = ThreadState()
        self.thread = thread
        autograd.require_a_seen_pass()


current = _Current()


class Call:
    """One use of a range. It can be closed and opened again, each time as a further piece.

    ``open`` and ``close`` are the whole way of an eager range, so they spell out the usual case. Python
    reads slots much faster than defaults on the class.
    """

    __slots__ = (
        "_active",
        "_token",
        "can_enclose",
        "compilations",
        "emitter",
        "entered_as",
        "first_node",
        "has_failed",
        "is_open",
        "is_span",
        "is_timed",
        "order",
        "outer",
        "parked_in",
        "paused",
        "pieces",
        "session",
        "start",
        "thread",
        "totals",
        "track",
    )

    @never_compiled
    def __init__(self, emitter: Emitter, pieces: SplitCall | None = None) -> None:
        self.emitter = emitter
        self.pieces = pieces
        self.thread = current.thread
        self.order = next(_orders)
        self.is_timed = registry.is_timing if pieces is None else pieces.is_timed
        self.can_enclose = True
        self.is_open = False
        self.has_failed = False
        self.is_span = False
        """Whether it may overlap others on its thread. NVTX then starts and ends it, and does not push it."""
        self.entered_as: Emitter | None = None
        """The range whose ``__exit__`` will close it."""
        self.parked_in: Call | None = None
        """The interrupted call with whose next piece this one opens again."""
        self.outer: Call | None = None
        self._token: contextvars.Token[Call | None] | None = None
        self._active = NOBODY
        # What is noted about the piece that is open:
        self.first_node: int | None = None
        self.session: Any = None
        self.totals: Any = None
        self.track: Any = None
        self.start: int | None = None
        self.compilations: tuple[tuple[int, int], ...] = ()
        self.paused = 0
        """The nanoseconds that are no part of it, such as those of garbage collections."""

    @without_dynamo
    def open(self, active: ActiveListeners | None = None) -> None:
        """Python notices Ctrl-C only as a call returns. So NVTX's stack changes right before NVTX's own."""
        if active is None:
            if profiler_flags[PROFILING] is not registry.is_profiling:
                registry.update()
            active = registry.active[self.is_timed]
        self._active = active
        self.is_open = True
        try:
            if active.first:
                for listener in active.first:
                    listener.open(self)
            if active.pusher:
                stack = self.thread.nvtx_stack
                if self.is_span or (stack and not stack[-1].is_open):
                    active.pusher.open(self)
                else:
                    stack += (self,)
                    self.emitter.events.push()
            if active.node_logger:
                self.first_node = next_number()
            if active.last:
                for listener in active.last:
                    listener.open(self)
            if self.can_enclose:
                outer = _innermost_in_a_pass() if autograd.shared_passes else innermost()
                self.thread.open[self] = None
                self.outer = outer if outer is None or outer.is_open else _first_open(outer)
                self._token = _innermost.set(self)
        except BaseException:  # such as Ctrl-C
            self.close()
            raise

    @without_dynamo
    def close(self) -> None:
        """End its piece. The calls that it still encloses go on outside it, each in a further piece."""
        token, outer, inside = self._token, self.outer, None
        if token is not None and innermost() is self and (outer is None or outer.is_open):
            self.is_open = False
            self._token = None
            del self.thread.open[self]
            try:
                _innermost.reset(token)
                self.outer = None  # only a task that outlives it still has it, and starts paths of its own
            except ValueError as error:  # this context is a copy of the one that opened it
                reraise_from_handler(error)
            if innermost() is not outer:
                _skip_closed(outer)
        else:
            inside = self._leave_out_of_order()
        active = self._active
        if active.last:
            for listener in active.last_reversed:
                listener.close(self)
        if active.node_logger and self.first_node != next_number():
            active.node_logger.close(self)
        if active.pusher:
            stack = current.thread.nvtx_stack
            if stack and stack[-1] is self:
                del stack[-1]
                self.emitter.events.pop()
            else:
                active.pusher.close(self)
        if active.first:
            for listener in reversed(active.first):
                listener.close(self)
        self._active = NOBODY
        self.totals = None
        self.compilations = ()
        self.paused = 0
        if inside:
            for call in inside:
                call.open()

    def _leave_out_of_order(self) -> "list[Call]":
        """Leave the chain in any case but the usual one. Returns the calls inside it, which it suspends."""
        token, is_innermost = self._token, innermost() is self
        inside = [] if is_innermost or self.is_span or token is None else suspend_inside(self)
        self.is_open, self._token = False, None
        self.thread.open.pop(self, None)
        if token is not None:
            self._leave_chain(token, [] if is_innermost else _open_inside(self))
        return inside

    def _leave_chain(self, token: "contextvars.Token[Call | None]", inside: "list[Call] | None") -> None:
        """Make this context's chain go past the call, to the open call around it.

        ``inside`` are the calls that stay open inside it. None means that only other contexts have it.
        """
        outer = self.outer = self.outer and _first_open(self.outer)
        if inside:
            inside[0].outer = outer
        elif inside is not None:
            with ignoring(ValueError):  # this context is a copy of the one that opened it
                _innermost.reset(token)
                self.outer = None
            _skip_closed(outer)

    def suspend(self) -> None:
        """Close it in such a way that its next piece counts as the same call."""
        self.pieces = self.pieces or SplitCall(self.is_timed)
        self.close()

    @without_dynamo
    def abandon(self) -> None:
        """Close it after an exception, which may have come at any point."""
        self.has_failed = True
        self._close_skipped_exits()
        self.close()

    def _close_skipped_exits(self) -> None:
        """Ctrl-C leaves a ``with`` open if it comes just as that starts to exit."""
        for call in reversed(nested_in(self)):
            if call.entered_as is not None:
                call.close()

    def note_pause(self, began: int, ended: int) -> None:
        if self.start is not None and began > self.start:
            self.paused += ended - began

    def forget(self) -> None:
        """Take it for closed, and tell nobody."""
        self.is_open, self.outer, self._active, self._token = False, None, NOBODY, None

    def park_in(self, outer: "Call") -> None:
        self.parked_in = outer
        self.thread.parked.append(self)

    def unpark(self) -> bool:
        """Returns whether it was parked."""
        outer, self.parked_in = self.parked_in, None
        if outer is not None:
            self.thread.parked.remove(self)
        return outer is not None

    def has_yielded(self) -> bool:
        """Whether it is open in a generator that has yielded, so that the running code is not inside it."""
        return False

    def ranges(self) -> list[tuple[Hashable, Emitter]]:
        """Each range that it has open, outermost first, with what tells that from every other call."""
        return [(self, self.emitter)]


def _skip_closed(outer: Call | None) -> None:
    """If this context's innermost call is closed, make ``outer`` that."""
    if (restored := innermost()) is not None and not restored.is_open:
        _innermost.set(outer)


def _first_open(call: Call | None) -> Call | None:
    while call is not None and not call.is_open:
        call = call.outer
    return call


def _open_inside(outer: Call) -> list[Call] | None:
    """Outermost first, or None if ``outer`` is not in this context's chain."""
    found, call = [], _innermost.get()
    while call is not None and call is not outer:
        if call.is_open:
            found.append(call)
        call = call.outer
    return None if call is None else found[::-1]


def nested_in(outer: Call) -> list[Call]:
    """The calls that this thread has nested in ``outer``, outermost first."""
    return [call for call in _open_inside(outer) or () if not call.is_span and call.thread is current.thread]


def suspend_inside(outer: Call) -> list[Call]:
    for call in reversed(inside := nested_in(outer)):
        call.suspend()
    return inside


class _BackwardContext(NamedTuple):
    """What the thread that starts a backward pass lends to the threads that run it."""

    caller: ThreadState
    innermost: Call | None
    order: int
    outer: "_BackwardContext | None"
    """The loan of the pass that this one is nested in."""
    backward: object


@contextlib.contextmanager
def shared_with_autograd(backward: object) -> Iterator[None]:
    context = _BackwardContext(
        current.thread, _innermost.get(), next_order(), autograd.shared_with_this_thread(), backward
    )
    with autograd.shared_with_its_threads(context):
        yield


def current_pass() -> Any:
    """The eager backward pass that this code runs in, if that has ranges."""
    context: _BackwardContext | None = autograd.shared_with_this_thread()
    return context and context.backward


def _innermost_in_a_pass() -> Call | None:
    """The innermost call, where the context may lack those that the pass has opened on this thread.

    From 2.13, torch runs a compiled backward graph in the context that the pass began with.
    """
    call, context = _innermost.get(), autograd.shared_with_this_thread()
    if context is None or call not in (None, context.innermost):
        return call
    latest = next(reversed(current.thread.open), None)
    if latest is not None and latest.order > context.order:
        return latest
    return call if context.caller is current.thread else None


def open_calls() -> Iterator[Call]:
    """The calls around the running code, innermost first. In a backward pass they go on in its caller's."""
    context = autograd.shared_with_this_thread() if autograd.shared_passes else None
    call = _innermost.get() if context is None else _innermost_in_a_pass()
    while True:
        while call is not None:
            if call.is_open and not (call.is_span and call.has_yielded()):
                yield call
            call = call.outer
        if context is None:
            return
        call, context = None if context.caller is current.thread else context.innermost, context.outer


@contextlib.contextmanager
def outside_of_all() -> Iterator[None]:
    """The calls that begin in the block are in none of those that are open now."""
    token = _innermost.set(None)
    try:
        yield
    finally:
        _innermost.reset(token)


def calls_since(order: int) -> list[Call]:
    """The calls around the running code that began after ``next_order()`` gave that, outermost first."""
    return list(itertools.takewhile(lambda call: call.order > order, open_calls()))[::-1]


def path_of(calls: Iterable[Call]) -> RangePath:
    return tuple(emitter.name for call in calls for _, emitter in call.ranges())


def titles_of(calls: Iterable[Call]) -> tuple[Title, ...]:
    return tuple(emitter.title for call in calls for _, emitter in call.ranges())


def note_compilation(began: int, ended: int) -> None:
    """Its time belongs to the calls around it, and to no call of another thread or task."""
    calls = list(open_calls())
    for call in calls:
        call.compilations += ((began, ended),)
    for thread in {current.thread, *(call.thread for call in calls)}:
        thread.compile_time += ended - began


def forget_all() -> None:
    """A forked child neither counts nor ends the calls of its parent process."""
    thread = current.thread
    for call in (*open_calls(), *thread.open):
        call.forget()
    thread.id, thread.open, thread.nvtx_stack = threading.get_native_id(), {}, []
    _innermost.set(None)
