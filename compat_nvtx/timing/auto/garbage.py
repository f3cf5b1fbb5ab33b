"""A row for Python's garbage collection, whose time leaves the ranges that it strikes."""

import gc
import threading
from time import perf_counter_ns

from ...compiler.dynamo.compile_time import is_compiling
from ...internals.unseen import unseen
from ...listeners.open_ranges.calls import open_calls
from ...listeners.totals.recorder import recorder
from .steps import steps

_began = [0]


@unseen
def _note(phase: str, _: object) -> None:
    if phase == "start":
        _began[0] = perf_counter_ns()
    elif (
        _began[0] > recorder.measured_until
        and steps.clock.is_timing_this_thread()
        and not is_compiling(threading.get_ident())
    ):
        pause, calls = (_began[0], perf_counter_ns()), list(open_calls())
        for call in calls:
            call.pauses += (pause,)
        steps.clock.add_collection(*pause, is_in_a_range=bool(calls))


def activate() -> None:
    gc.callbacks.append(_note)
