"""Which calls ``run --costs`` measures.

A range may be called only once, as a prefill often is, so its first call is measured: that is in no average
anyway. Its third call, or the third step, is then measured in its place. A recording runs to the end of the
step, or until one of its outermost ranges is called again, so that it holds the backward pass too.
"""

import contextlib
import os
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping

from ...internals import autograd
from ...internals.fallbacks import or_give_up
from ...internals.flags import is_symbolic
from ...internals.op_recorder import LOSS
from ...listeners.open_ranges.audience import audience
from ...listeners.open_ranges.calls import Call, RangePath
from ...listeners.open_ranges.runs import Run
from ...listeners.totals.recorder import recorder
from ..auto.kinds import has_a_shape
from .collected import collected
from .recording import MAX_EVENTS, TAKEN, RangeMarker, Recording, begin, call_of, totals_of

MAX_RECORDINGS, MAX_TRIES = 24, 4
_CALLS_BEFORE_STEADY = 2
_FOR_FIRST_CALLS = MAX_EVENTS // 5
"""A first call may be that of a range around the whole job, which must not take every step from the times."""


class Schedule(RangeMarker):
    def __init__(self) -> None:
        self._recording: Recording | None = None
        self._begun_by: Hashable = None
        self._recorded: set[RangePath] = set()
        """The paths that the recording has met at the depth at which it began."""
        self._depth = 0
        self._calls, self._tries = Counter[RangePath](), Counter[RangePath | None]()
        self._last_calls: dict[RangePath, Hashable] = {}
        self._is_in_a_step = self._lacks_backward = self._awaits_backward = False

    @property
    def _is_recording(self) -> bool:
        return self._recording is not None and self._recording.is_marking

    def open(self, call: Call) -> None:
        if not call.is_span:
            with or_give_up("costs", LOSS):
                self._meet({totals_of(call).path: call.pieces}, call.order)
        super().open(call)

    def close(self, call: Call) -> None:
        super().close(call)
        if call.pieces is not None:
            self._last_calls[totals_of(call).path] = call.pieces
        self._leave(call.order)

    def follow(self, run: Run) -> Iterator[object] | None:
        run.at_end.append(lambda: self._leave(run.order))
        with or_give_up("costs", LOSS):
            totals = recorder.stamps.layout(run.script, recorder.tree.innermost()).totals
            outermost = (number for number, parent in enumerate(run.script.outline.parents) if parent is None)
            self._meet({totals[number].path: call_of(run, number) for number in outermost}, run.order)
        return super().follow(run)

    def _meet(self, calls: Mapping[RangePath, Hashable], order: int) -> None:
        """Some ranges are about to open. Those that go on with an earlier call begin and end nothing."""
        if not recorder.in_steps or is_symbolic():
            return
        if autograd.is_in_a_backward_pass():
            is_missed = not (self._is_recording or recorder.step or all(map(collected.has, calls)))
            self._lacks_backward |= is_missed and not self._tries[()]
            return
        paths = [
            path for path, call in calls.items() if call is None or call is not self._last_calls.get(path)
        ]
        is_new = len(paths) == len(calls)
        self._last_calls.update(calls)
        if is_new and not (self._is_in_a_step or self._awaits_backward or self._recorded.isdisjoint(paths)):
            self.end()
        if is_new and not self._is_recording:
            if self._lacks_backward and self._begin((), MAX_EVENTS):
                self._lacks_backward, self._awaits_backward = False, True
            elif wanted := next(filter(self._is_wanted, paths), None):
                self._begin(wanted, MAX_EVENTS if self._calls[wanted] else _FOR_FIRST_CALLS)
            self._begun_by, self._depth = order, min(map(len, paths), default=0)
        self._calls.update(paths)
        self._recorded.update(path for path in paths if self._is_recording and len(path) <= self._depth)

    def _is_wanted(self, path: RangePath) -> bool:
        if collected.has(path, steady=True) or self._tries[path] >= MAX_TRIES:
            return False
        if collected.has(path[:-1]) and not has_a_shape(path[-1]):  # it is measured with its parent
            return False
        is_a_step_next = 0 < recorder.step <= _CALLS_BEFORE_STEADY and not collected.has_a_steady_step
        return not self._calls[path] or (self._calls[path] >= _CALLS_BEFORE_STEADY and not is_a_step_next)

    def _begin(self, purpose: RangePath | None, limit: int) -> bool:
        if self._tries.total() >= MAX_RECORDINGS:
            return False
        if isinstance(found := begin(limit), str):
            if found is TAKEN:
                collected.note(found)
            return False
        self._tries[purpose] += 1
        self._recorded.clear()
        self._is_in_a_step = self._awaits_backward = False
        self._recording = found
        return True

    def _leave(self, order: int) -> None:
        """Another thread than the main one may end, or wait for ever, before it calls a range again."""
        if order == self._begun_by and threading.current_thread() is not threading.main_thread():
            self.end()

    def end(self) -> None:
        if self._recording is not None and self._recording.thread == threading.get_ident():
            self._recording.end()

    def at_step(self) -> None:
        with or_give_up("costs", LOSS):
            if (recording := self._recording) and self._is_in_a_step and recording.is_marking:
                recording.is_a_step = True
                collected.has_a_steady_step = not recording.has_compiled
            self.end()
            is_due = recorder.step >= _CALLS_BEFORE_STEADY and recorder.in_steps and audience.is_timing
            is_wanted = not collected.has_a_steady_step and self._tries[None] < MAX_TRIES
            is_main = threading.current_thread() is threading.main_thread()
            self._is_in_a_step = is_due and is_wanted and is_main and self._begin(None, MAX_EVENTS)

    @contextlib.contextmanager
    def around_backward(self, _: object) -> Iterator[None]:
        try:
            yield
        finally:
            self._awaits_backward = False


def activate(given_peaks: Mapping[str, float]) -> None:
    schedule, recorder.has_costs = Schedule(), True
    audience.add(schedule)
    recorder.at_each_step.append(schedule.at_step)
    autograd.around_each_pass.append(schedule.around_backward)
    collected.before_a_report, collected.given_peaks = schedule.end, given_peaks

    def leave_a_child_alone() -> None:
        """It is mostly a loader's worker, and the profiler's threads have not survived the fork."""
        if audience.remove(schedule):
            recorder.at_each_step.remove(schedule.at_step)

    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=leave_a_child_alone)
