"""What slows calls down and so keeps them out of the averages: compilations, and the measuring of costs."""

import math
from time import perf_counter_ns

from ..record.rows import Compilations
from .totals.sums import Reason


class Disturbances:
    def __init__(self) -> None:
        self.measured_until: float = 0
        """When costs were last being measured."""
        self.compilations_so_far = 0
        """No reset clears this."""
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

    def add_compilation(self, duration: int, *, is_after_a_step: bool, is_after_a_call: bool) -> None:
        self.compilations_so_far += 1
        self.by_steps = _with_one_more(self.by_steps, duration / 1e6, is_after_a_step)
        self.by_calls = _with_one_more(self.by_calls, duration / 1e6, is_after_a_call)


def _with_one_more(so_far: Compilations, milliseconds: float, is_later: bool) -> Compilations:
    total_ms = so_far.total_ms + milliseconds
    if is_later:
        return Compilations(total_ms, so_far.later_count + 1, so_far.later_ms + milliseconds)
    return Compilations(total_ms, so_far.later_count, so_far.later_ms)
