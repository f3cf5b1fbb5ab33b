"""The interface of a listener, and the one object that knows who listens."""

import contextlib
import enum
import threading
from collections.abc import Iterator, Sequence
from typing import Any

from ...internals.profiler import PROFILING, profiler_flags
from ...internals.skip_dynamo import never_compiled, without_dynamo


class Priority(enum.IntEnum):
    """The order in which listeners hear of an opening. They hear of a closing in the opposite one."""

    FIRST = enum.auto()
    """These can still rename the call. Among them, the latest to join is the earliest."""
    NVTX = enum.auto()
    AUTOGRAD_NODES = enum.auto()
    PROFILERS = enum.auto()
    TIMER = enum.auto()
    """So that the others' work is not in a range's time."""
    AFTER_TIMER = enum.auto()


class Listener:
    """Is told of each ``Call`` and each ``Run`` that begins while it listens."""

    priority = Priority.FIRST

    def is_listening(self, is_timed: bool) -> bool:
        """Whoever changes the answer must call ``registry.update()``."""
        return True

    def open(self, call: Any) -> None:
        """A piece of ``call`` begins. The calls that are open now are those around it."""

    def close(self, call: Any) -> None:
        """The piece ends, on any thread. After Ctrl-C, this can come twice, or without ``open``."""

    def follow(self, run: Any) -> Iterator[object] | None:
        """An iterator that compiled code advances at each boundary. By default it opens and closes calls."""
        followed: Iterator[None] = run.as_calls(self)
        return followed


class ActiveListeners:
    """Those who listen to one call, in their order.

    Under Nsight there are only the pusher and the logger of nodes. A call takes their usual steps itself.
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
    def __init__(self) -> None:
        self.is_timing = False
        """Whether a call that begins now is timed."""
        self.active = NOBODY, NOBODY
        """Who listens to a call that is not timed, and to one that is."""
        self.is_profiling: object = False
        """The flag of torch's profiler, as it was at the last update. torch does not announce a change."""
        self.wants_calls = False
        """Whether a range needs a call even if torch's profiler is off."""
        self._may_start_timing = False
        self._members: list[Listener] = []
        self.renew_lock()

    def renew_lock(self) -> None:
        """A forked child must not wait for a thread that it does not have."""
        self._lock = threading.RLock()

    @never_compiled
    def set_timing(self, is_timing: bool) -> None:
        """Safe in a signal's handler, since it takes no lock."""
        self.is_timing = is_timing

    def expect_timing(self, may_start: bool) -> None:
        """If timing can start inside any range, the paths under that will need its name."""
        self._may_start_timing = may_start
        self.update()

    @never_compiled
    def listeners(self, is_timed: bool) -> tuple[Listener, ...]:
        if profiler_flags[PROFILING] is not self.is_profiling:
            self.update()
        return self.active[is_timed].all

    @never_compiled
    def could_listen(self) -> bool:
        """Whether a range that opens now needs a call at all."""
        return bool(self.wants_calls or profiler_flags[PROFILING])

    @without_dynamo
    def update(self) -> None:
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
        """Returns whether it was a member."""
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
