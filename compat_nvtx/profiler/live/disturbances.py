"""Track compilations and cost measurements, which slow calls down and exclude them from the averages."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from time import perf_counter_ns

from ...listeners.open_ranges.calls import current, open_calls
from ..record.rows import Compilations
from .step_log import Profile
from .totals.sums import Reason


class Disturbances:
    """A session uses this to decide which calls are not steady state, and to sum up compile time."""

    def __init__(self) -> None:
        self.measured_until: float = 0
        """This is when the last cost measurement ended. It is infinite during one."""
        self.compilations_so_far = 0
        """A reset does not clear this count."""
        self.paused = 0
        """This is the profiler's own time in nanoseconds, which is excluded from every step."""
        self.paused_until: float = 0
        self.profile: Profile | None = None
        """This lists the steps that the latest recording of costs has covered."""
        self._thread = current.thread
        self.clear()

    def own_time(self) -> int:
        """Return the profiler's own time, in pauses and hooks, on the session's thread since the reset."""
        return self.paused + self._thread.overhead - self._own_time_before

    def compiled_before(self, time: int) -> int:
        return sum(duration for ended, duration in self._earliest if ended <= time)

    def clear(self) -> None:
        self._own_time_before = self.paused + self._thread.overhead
        self._earliest: list[tuple[int, int]] = []
        """These are the end time and duration of each compilation before the first step ended."""
        self.by_steps = self.by_calls = Compilations()
        """``by_calls`` is for jobs without steps. It counts each call of an outermost range as a step."""

    def reason_for(self, began: int, *, has_compiled: bool) -> Reason | None:
        """Return why a call that ends now is excluded from the averages, or None if it is included."""
        if began < self.measured_until:
            return Reason.MEASURED
        return Reason.COMPILED if has_compiled else None

    def begin_measuring(self) -> None:
        self.measured_until = math.inf

    def end_measuring(self) -> None:
        self.measured_until = perf_counter_ns()

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        """Subtract the time of the enclosed profiler work from the open calls and the step."""
        began = perf_counter_ns()
        self.begin_measuring()
        self.paused_until = math.inf
        try:
            yield
        finally:
            self.end_measuring()
            ended = self.paused_until = perf_counter_ns()
            self.paused += ended - began
            for call in open_calls():
                call.note_pause(began, ended)

    def add_compilation(
        self, duration: int, *, is_new_code: bool, steps_before: int, calls_before: int
    ) -> None:
        self.compilations_so_far += 1
        if not steps_before:
            self._earliest.append((perf_counter_ns(), duration))
        self.by_steps = _with_one_more(self.by_steps, duration / 1e6, steps_before, is_new_code)
        self.by_calls = _with_one_more(self.by_calls, duration / 1e6, calls_before, is_new_code)


def _with_one_more(so_far: Compilations, milliseconds: float, before: int, is_new_code: bool) -> Compilations:
    """Add a compilation that came after ``before`` steps.

    A backward graph or autotuning is not new code, so it adds time without counting as a recompilation.
    """
    so_far = dataclasses.replace(so_far, total_ms=so_far.total_ms + milliseconds)
    if before > 0 and is_new_code:
        so_far = dataclasses.replace(so_far, later_count=so_far.later_count + 1, last_step=before)
    if before > 0 and so_far.last_step == before:
        so_far = dataclasses.replace(so_far, later_ms=so_far.later_ms + milliseconds)
    return so_far
