"""The interface of a listener, and the one object that knows who listens."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from ...internals.profiler import PROFILING, profiler_flags
from ...internals.unseen import never_compiled, unseen


class Listener:
    """Is told of each ``Call`` and each ``Run`` that begins while it listens."""

    def is_listening(self, is_timed: bool) -> bool:
        """Whoever changes the answer must call ``audience.update()``."""
        return True

    def open(self, call: Any) -> None:
        """A piece of ``call`` begins. The calls that are open now are those around it."""

    def close(self, call: Any) -> None:
        """The piece ends, on any thread. After Ctrl-C, this can come twice, or without ``open``."""

    def follow(self, run: Any) -> Iterator[object] | None:
        """An iterator that compiled code advances at each boundary. By default it opens and closes calls."""
        followed: Iterator[None] = run.as_calls(self)
        return followed


class Audience:
    def __init__(self) -> None:
        self.is_timing = False
        """Whether a call that begins now is timed. It may be set at any time, also by a signal handler."""
        self.may_start_timing = False
        """Whether timing can start inside any range, so that the paths under that will need its name."""
        self._members: list[Listener] = []
        self._listening: list[tuple[Listener, ...]] = [(), ()]
        """Who listens to a call that is not timed, and to one that is."""
        self._is_profiling: object = False
        self.renew_lock()

    def renew_lock(self) -> None:
        """A forked child must not wait for a thread that it does not have."""
        self._lock = threading.RLock()

    @never_compiled
    def listeners(self, is_timed: bool) -> tuple[Listener, ...]:
        if profiler_flags[PROFILING] is not self._is_profiling:  # torch does not announce its profiler
            self.update()
        return self._listening[is_timed]

    @never_compiled
    def could_listen(self) -> bool:
        """Whether a range that opens now needs a call at all."""
        return bool(self.may_start_timing or self._listening[False] or profiler_flags[PROFILING])

    @unseen
    def update(self) -> None:
        with self._lock:
            is_profiling, members = profiler_flags[PROFILING], self._members.copy()
            self._listening = [
                tuple(each for each in members if each.is_listening(is_timed)) for is_timed in (False, True)
            ]
            self._is_profiling = is_profiling

    def add(self, *listeners: Listener) -> None:
        """They hear of an opening in this order, before those who were added earlier."""
        self._members[:0] = listeners
        self.update()

    def add_last(self, listener: Listener) -> None:
        """It hears of an opening after all others, and so of a closing before them."""
        self._members.append(listener)
        self.update()

    def remove(self, listener: Listener) -> bool:
        """Returns whether it was a member."""
        with self._lock:
            if is_member := listener in self._members:
                self._members.remove(listener)
                self.update()
            return is_member

    @contextlib.contextmanager
    def joined_by(self, listener: Listener) -> Iterator[None]:
        self.add(listener)
        try:
            yield
        finally:
            self.remove(listener)


audience = Audience()
