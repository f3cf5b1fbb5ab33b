"""What slows calls down and so keeps them out of the averages: compilations, and the measuring of costs."""

import contextlib
import dataclasses
import math
from collections.abc import Iterator
from time import perf_counter_ns

from ...listeners.open_ranges.calls import open_calls
from ..record.rows import Compilations
from .totals.sums import Reason


class Disturbances:
    def __init__(self) -> None:
        self.measured_until: float = 0
        """When costs were last being measured."""
        self.compilations_so_far = 0
        """No reset clears this."""
        self.paused = 0
        """The nanoseconds of our own work so far, which are in no step."""
        self.clear()

    def clear(self) -> None:
        self.by_steps = self.by_calls = Compilations()
        """Where no steps are marked, the first one is over once an outermost range has its second call."""

    def reason_for(self, began: int, *, has_compiled: bool) -> Reason | None:
        """Why a call that ends now is in no average, if that is so."""
        if began < self.measured_until:
            return Reason.MEASURED
        return Reason.COMPILED if has_compiled else None

    def begin_measuring(self) -> None:
        self.measured_until = math.inf

    def end_measuring(self) -> None:
        self.measured_until = perf_counter_ns()

    @contextlib.contextmanager
    def pausing(self) -> Iterator[None]:
        """For our own work, whose time is taken out of the open calls and of the step."""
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
        """Both are 0 for a compilation that is of no new code."""
        self.compilations_so_far += 1
        self.by_steps = _with_one_more(self.by_steps, duration / 1e6, steps_before)
        self.by_calls = _with_one_more(self.by_calls, duration / 1e6, calls_before)


def _with_one_more(so_far: Compilations, milliseconds: float, before: int) -> Compilations:
    total_ms = so_far.total_ms + milliseconds
    if before > 0:
        return Compilations(total_ms, so_far.later_count + 1, so_far.later_ms + milliseconds, before)
    return dataclasses.replace(so_far, total_ms=total_ms)
