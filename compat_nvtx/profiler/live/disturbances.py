"""Track compilations and cost measurements, which slow calls down and exclude them from the averages."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from time import perf_counter_ns

from ...listeners.open_ranges.calls import open_calls
from ..record.rows import Compilations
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
        self.clear()

    def clear(self) -> None:
        self.by_steps = self.by_calls = Compilations()
        """Without marked steps, the first step ends when an outermost range is called a second time."""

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
        try:
            yield
        finally:
            self.end_measuring()
            ended = perf_counter_ns()
            self.paused += ended - began
            for call in open_calls():
                call.note_pause(began, ended)

    def add_compilation(self, duration: int, *, steps_before: int, calls_before: int) -> None:
        """Count a compilation. ``steps_before`` and ``calls_before`` are 0 if it compiled no new code."""
        self.compilations_so_far += 1
        self.by_steps = _with_one_more(self.by_steps, duration / 1e6, steps_before)
        self.by_calls = _with_one_more(self.by_calls, duration / 1e6, calls_before)


def _with_one_more(so_far: Compilations, milliseconds: float, before: int) -> Compilations:
    total_ms = so_far.total_ms + milliseconds
    if before > 0:
        return Compilations(total_ms, so_far.later_count + 1, so_far.later_ms + milliseconds, before)
    return dataclasses.replace(so_far, total_ms=total_ms)
