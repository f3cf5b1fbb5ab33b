"""Record Python's garbage collections, so their time moves from the interrupted ranges to its own row."""

import functools
import gc
import threading
from collections import deque
from time import perf_counter_ns

from ....compiler.dynamo.compile_time import is_compiling
from ....kinds import GARBAGE
from ....listeners.open_ranges.calls import Call, current
from ....util.signals import builtin_callback, results_of
from ..disturbances import Disturbances
from ..step_clock import StepClock
from ..totals.sums import Reason
from ..totals.timeline import Timeline
from ..totals.tree import TotalsTree

_MAX_UNREAD = 10_000


unread: deque[tuple[int, int, int]] = deque(maxlen=_MAX_UNREAD)
"""This holds the start, end and thread of each garbage collection that has not been counted yet."""


class CollectionCounter:
    """This moves the main thread's garbage collections out of the open calls, and into a row of their own."""

    def __init__(
        self, clock: StepClock, tree: TotalsTree, timeline: Timeline, disturbances: Disturbances
    ) -> None:
        self._clock, self._tree, self._timeline, self._disturbances = clock, tree, timeline, disturbances

    def take(self, closing: Call | None = None) -> None:
        """Count the unread collections, and subtract them from the open calls and from ``closing``."""
        if threading.current_thread() is not threading.main_thread():
            return
        is_timed, thread = self._clock.is_running and self._clock.is_timing, current.thread
        while unread:
            began, ended, identity = unread.popleft()
            # Those of a compilation are a part of its time, and a recording sets off many of its own.
            is_the_jobs = identity == threading.get_ident() and began >= self._disturbances.measured_until
            if not (is_timed and is_the_jobs) or is_compiling(identity):
                continue
            for call in {closing, *thread.open}:
                if call is not None:
                    call.note_pause(began, ended)
            # No collection warms the next one up, but the first step has far more of them than any other.
            self._tree.skip_first_call(totals := self._tree.child(self._tree.root, GARBAGE))
            self._tree.add(totals, ended - began, None if self._clock.step else Reason.FIRST_CALL)
            self._timeline.calls.append((GARBAGE.name, began, ended, thread.id, None))


def watch() -> None:
    """Install a gc callback made only of builtins, so that no pending signal handler runs inside it."""
    starts = deque([0], maxlen=1)
    fields = zip(
        results_of(starts.pop),
        results_of(perf_counter_ns),
        results_of(threading.get_ident),
        strict=True,
    )
    note_start = map(starts.append, results_of(perf_counter_ns)).__next__
    note_stop = map(unread.append, fields).__next__

    class Phases:
        start = property(builtin_callback(note_start))
        stop = property(builtin_callback(note_stop))

    # gc passes the phase's name and a dict, which `getattr` takes for its default.
    gc.callbacks.append(functools.partial(getattr, Phases()))
