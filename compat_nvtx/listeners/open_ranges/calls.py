"""Open and close the calls of ranges, and track which calls enclose the running code.

The open calls of a ``contextvars`` context form a chain, from the innermost outwards. A task or a thread that
gets a copy of the context continues that chain.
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
"""Return the call that opened last in this context. Another context may have closed it since."""
_orders = itertools.count()
next_order = _orders.__next__
"""Return a number that is higher than the ``order`` of every call so far."""


class SplitCall:
    """The state shared by the pieces of an interrupted call, such as one that spans a graph break."""

    __slots__ = ("_backward", "has_a_replay", "is_timed", "numbers")

    def __init__(self, is_timed: bool) -> None:
        self.is_timed = is_timed
        """This records whether timing was on when the call began, and applies to all of its pieces."""
        self.numbers: dict[object, int] = {}
        """This maps the totals of each path that the call has run in to its call number there."""
        self.has_a_replay = False
        """This becomes true when timing counts a piece that a CUDA graph has replayed."""
        self._backward: tuple[int, SplitCall] | None = None

    def in_pass(self, backward_pass: int, is_timed: bool) -> "SplitCall":
        """Return the ``SplitCall`` of this call's backward range. Each backward pass gets a new one."""
        if self._backward is None or self._backward[0] != backward_pass:
            self._backward = backward_pass, SplitCall(is_timed)
        return self._backward[1]


class ThreadState:
    """The ranges that one thread has open. The dicts are used as ordered sets."""

    def __init__(self) -> None:
        self.id = threading.get_native_id()
        self.open: dict[Call, None] = {}
        self.pushed: dict[Call, None] = {}
        """These are the calls from ``range_push`` that have not been popped yet."""
        self.parked: list[Call] = []
        self.nvtx_stack: list[Call] = []
        self.compile_time = 0
        """This counts the nanoseconds spent compiling, or in a range that waited for a compilation."""
        self.overhead = 0
        """This counts the nanoseconds that the profiler's own hooks have taken on this thread."""


_threads: dict[int, ThreadState] = {}
"""States are kept by thread id, since some autograd threads lose their thread-locals after each hook.

The operating system reuses these ids.
"""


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
    """One execution of a range, from entry to exit.

    Ranges create a call only while a listener may be active. The call notifies the listeners, and holds their
    per-call data, such as the start time. It can be closed and reopened, for example around a graph break;
    each open period is called a piece.

    ``open`` and ``close`` are the hot path of an eager range, so they inline the common case. Every attribute
    is a slot, which Python reads much faster than a class-level default.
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
        """A span may overlap other calls on its thread, so it uses NVTX start/end instead of push/pop."""
        self.entered_as: Emitter | None = None
        """This is the emitter of the range whose ``__exit__`` will close the call."""
        self.parked_in: Call | None = None
        """If set, this call waits to be reopened with the next piece of that interrupted call."""
        self.outer: Call | None = None
        self._token: contextvars.Token[Call | None] | None = None
        self._active = NOBODY
        # Listeners store their data about the current piece in these.
        self.first_node: int | None = None
        self.session: Any = None
        self.totals: Any = None
        self.track: Any = None
        self.start: int | None = None
        self.compilations: tuple[tuple[int, int], ...] = ()
        self.paused = 0
        """These nanoseconds, such as garbage collection pauses, are excluded from the call's time."""

    @without_dynamo
    def open(self, active: ActiveListeners | None = None) -> None:
        """Begin a piece of the call, and notify the listeners.

        Our NVTX stack is updated right before the NVTX call, so that Ctrl-C cannot come between the two.
        """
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
        """End the current piece. Calls that are still open inside it are reopened outside it."""
        token, outer, inside = self._token, self.outer, None
        if token is not None and innermost() is self and (outer is None or outer.is_open):
            self.is_open = False
            self._token = None
            del self.thread.open[self]
            try:
                _innermost.reset(token)
                self.outer = None  # a task that outlives this call starts its own paths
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
        """Unlink the call when the fast path does not apply. Suspend and return its inner calls."""
        token, is_innermost = self._token, innermost() is self
        inside = [] if is_innermost or self.is_span or token is None else suspend_inside(self)
        self.is_open, self._token = False, None
        self.thread.open.pop(self, None)
        if token is not None:
            self._leave_chain(token, [] if is_innermost else _open_inside(self))
        return inside

    def _leave_chain(self, token: "contextvars.Token[Call | None]", inside: "list[Call] | None") -> None:
        """Link this context's chain past the call, to the open call around it.

        ``inside`` lists the calls that stay open inside it. It is None if the call is not in this chain.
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
        """Close the call so that its next piece still counts as the same call."""
        self.pieces = self.pieces or SplitCall(self.is_timed)
        self.close()

    @without_dynamo
    def abandon(self) -> None:
        """Close the call as failed, after an exception that may have been raised at any point."""
        self.has_failed = True
        self._close_skipped_exits()
        self.close()

    def _close_skipped_exits(self) -> None:
        """Close nested ``with`` ranges that Ctrl-C left open by interrupting their exit."""
        for call in reversed(nested_in(self)):
            if call.entered_as is not None:
                call.close()

    def note_pause(self, began: int, ended: int) -> None:
        """Exclude a pause from the call's time, if it began during the current piece."""
        if self.start is not None and began > self.start:
            self.paused += ended - began

    def forget(self) -> None:
        """Mark the call as closed without notifying any listener."""
        self.is_open, self.outer, self._active, self._token = False, None, NOBODY, None

    def park_in(self, outer: "Call") -> None:
        """Set the call aside until the next piece of ``outer`` opens."""
        self.parked_in = outer
        self.thread.parked.append(self)

    def unpark(self) -> bool:
        """Undo ``park_in``, and return whether the call was parked."""
        outer, self.parked_in = self.parked_in, None
        if outer is not None:
            self.thread.parked.remove(self)
        return outer is not None

    def has_yielded(self) -> bool:
        """Return whether the call is in a suspended generator, and so is not around the running code."""
        return False

    def ranges(self) -> list[tuple[Hashable, Emitter]]:
        """Return a unique key and the emitter for each range that this call has open, outermost first."""
        return [(self, self.emitter)]


def _skip_closed(outer: Call | None) -> None:
    """Make ``outer`` this context's innermost call if the current one is closed."""
    if (restored := innermost()) is not None and not restored.is_open:
        _innermost.set(outer)


def _first_open(call: Call | None) -> Call | None:
    while call is not None and not call.is_open:
        call = call.outer
    return call


def _open_inside(outer: Call) -> list[Call] | None:
    """Return the open calls inside ``outer``, outermost first, or None if it is not in this chain."""
    found, call = [], _innermost.get()
    while call is not None and call is not outer:
        if call.is_open:
            found.append(call)
        call = call.outer
    return None if call is None else found[::-1]


def nested_in(outer: Call) -> list[Call]:
    """Return the calls that this thread has nested in ``outer``, outermost first."""
    return [call for call in _open_inside(outer) or () if not call.is_span and call.thread is current.thread]


def suspend_inside(outer: Call) -> list[Call]:
    """Suspend the calls nested in ``outer``, and return them for reopening, outermost first."""
    for call in reversed(inside := nested_in(outer)):
        call.suspend()
    return inside


class _BackwardContext(NamedTuple):
    """The state that the caller of ``backward()`` shares with the autograd threads."""

    caller: ThreadState
    innermost: Call | None
    order: int
    outer: "_BackwardContext | None"
    """This is the context of the enclosing backward pass, if there is one."""
    backward: object


@contextlib.contextmanager
def shared_with_autograd(backward: object) -> Iterator[None]:
    """Make this thread's open calls and ``backward`` visible to autograd's threads."""
    context = _BackwardContext(
        current.thread, _innermost.get(), next_order(), autograd.shared_with_this_thread(), backward
    )
    with autograd.shared_with_its_threads(context):
        yield


def current_pass() -> Any:
    """Return the ``Pass`` of the running eager backward pass, or None if it has no ranges."""
    context: _BackwardContext | None = autograd.shared_with_this_thread()
    return context and context.backward


def _innermost_in_a_pass() -> Call | None:
    """Return the innermost call, including backward ranges that are missing from this context.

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
    """Yield the calls around the running code, innermost first.

    In a backward pass, continue with the calls around ``backward()``.
    """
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
    """Run the block in an empty chain, so that its calls are not nested in those open now."""
    token = _innermost.set(None)
    try:
        yield
    finally:
        _innermost.reset(token)


def calls_since(order: int) -> list[Call]:
    """Return the enclosing calls that began after ``next_order()`` gave ``order``, outermost first."""
    return list(itertools.takewhile(lambda call: call.order > order, open_calls()))[::-1]


def path_of(calls: Iterable[Call]) -> RangePath:
    return tuple(emitter.name for call in calls for _, emitter in call.ranges())


def titles_of(calls: Iterable[Call]) -> tuple[Title, ...]:
    return tuple(emitter.title for call in calls for _, emitter in call.ranges())


def note_compilation(began: int, ended: int) -> None:
    """Charge a compilation to the calls around it, and not to those of other threads or tasks."""
    calls = list(open_calls())
    for call in calls:
        call.compilations += ((began, ended),)
    for thread in {current.thread, *(call.thread for call in calls)}:
        thread.compile_time += ended - began


def forget_all() -> None:
    """Drop the open calls in a forked child, which must neither time nor close its parent's calls."""
    thread = current.thread
    for call in (*open_calls(), *thread.open):
        call.forget()
    thread.id, thread.open, thread.nvtx_stack = threading.get_native_id(), {}, []
    _innermost.set(None)
