"""Define the listener interface, and the registry that tracks which listeners are active."""

import contextlib
import enum
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from ...internals.profiler import PROFILING, profiler_flags
from ...internals.skip_dynamo import never_compiled, without_dynamo


class Priority(enum.IntEnum):
    """The order in which listeners are notified when a range opens. Closing uses the reverse order."""

    FIRST = enum.auto()
    """These listeners can still rename the call. The most recently added one runs first."""
    NVTX = enum.auto()
    AUTOGRAD_NODES = enum.auto()
    PROFILERS = enum.auto()
    TIMER = enum.auto()
    """The timer runs late, so that a range's time excludes the work of the listeners above."""
    AFTER_TIMER = enum.auto()


class Listener:
    """The base class for anything that consumes ranges, such as NVTX, a profiler or the timer.

    After ``registry.add``, a listener is notified of each eager ``Call`` and each compiled ``Run`` that
    begins while ``is_listening`` returns true.
    """

    priority = Priority.FIRST

    def is_listening(self, is_timed: bool) -> bool:
        """Return whether to be notified. Call ``registry.update()`` whenever the answer changes."""
        return True

    def open(self, call: Any) -> None:
        """Handle the start of a piece of ``call``. The calls that are open now are those around it."""

    def close(self, call: Any) -> None:
        """Handle the end of a piece, on any thread. After Ctrl-C, this can run twice or without ``open``."""

    def follow(self, run: Any) -> Iterator[object] | None:
        """Return an iterator that compiled code advances at each range boundary, or None.

        The default one calls ``open`` and ``close``, as eager ranges do.
        """
        followed: Iterator[None] = run.as_calls(self)
        return followed


class ActiveListeners:
    """The listeners of one call, sorted and grouped by priority.

    Under Nsight only the NVTX pusher and the autograd node logger are active. They have their own attributes,
    so that ``Call`` can inline their common steps.
    """

    __slots__ = ("all", "first", "last", "last_reversed", "node_logger", "pusher")

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self.all = tuple(sorted(listeners, key=lambda listener: listener.priority))
        self.first = tuple(each for each in self.all if each.priority == Priority.FIRST)
        self.pusher = next((each for each in self.all if each.priority == Priority.NVTX), None)
        self.node_logger = next((each for each in self.all if each.priority == Priority.AUTOGRAD_NODES), None)
        self.last = tuple(each for each in self.all if each.priority >= Priority.PROFILERS)
        self.last_reversed = self.last[::-1]


NOBODY = ActiveListeners([])


class ListenerRegistry:
    """The process-wide set of listeners, available as ``registry``.

    Profilers and the timer add themselves here. It precomputes which of them are active, so that a range only
    has to read an attribute to decide whether there is any work to do.
    """

    def __init__(self) -> None:
        self.is_timing = False
        """A call that begins while this is true is timed."""
        self.active = NOBODY, NOBODY
        """These are the listeners for an untimed call and for a timed call, in that order."""
        self.is_profiling: object = False
        """This is torch's profiler flag as of the last update. Ranges poll it for changes."""
        self.wants_calls = False
        """If this is true, a range needs a ``Call`` even while torch's profiler is off."""
        self._may_start_timing = False
        self._members: list[Listener] = []
        self.renew_lock()

    def renew_lock(self) -> None:
        """Replace the lock. In a forked child, the old one may be held by a thread that is gone."""
        self._lock = threading.RLock()

    @never_compiled
    def set_timing(self, is_timing: bool) -> None:
        """Turn timing on or off. This takes no lock, so a signal handler can call it."""
        self.is_timing = is_timing

    def expect_timing(self, may_start: bool) -> None:
        """Set whether timing may start later.

        If so, untimed ranges are tracked too, since the paths of ranges inside them need their names.
        """
        self._may_start_timing = may_start
        self.update()

    @never_compiled
    def listeners(self, is_timed: bool) -> tuple[Listener, ...]:
        if profiler_flags[PROFILING] is not self.is_profiling:
            self.update()
        return self.active[is_timed].all

    @never_compiled
    def could_listen(self) -> bool:
        """Return whether a range that opens now needs a ``Call`` at all."""
        return bool(self.wants_calls or profiler_flags[PROFILING])

    @without_dynamo
    def update(self) -> None:
        """Ask each listener whether it is active, and cache the answers."""
        with self._lock:
            is_profiling, members = profiler_flags[PROFILING], self._members.copy()
            untimed = ActiveListeners([each for each in members if each.is_listening(False)])
            self.active = untimed, ActiveListeners([each for each in members if each.is_listening(True)])
            self.wants_calls = self._may_start_timing or bool(untimed.all)
            self.is_profiling = is_profiling

    def add(self, *listeners: Listener) -> None:
        with self._lock:
            self._members = [*listeners, *self._members]
            self.update()

    def remove(self, listener: Listener) -> bool:
        """Remove the listener, and return whether it was registered."""
        with self._lock:
            if is_member := listener in self._members:
                self._members.remove(listener)
                self.update()
            return is_member

    @contextlib.contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        try:
            self.add(listener)
            yield
        finally:
            self.remove(listener)


registry = ListenerRegistry()
