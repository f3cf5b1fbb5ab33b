"""Tables and traces of the ranges, without a profiler. ``start()`` or ``COMPAT_NVTX_TIMING=1`` begins."""

import sys as _sys

from .listeners.open_ranges.registry import registry as _audience
from .profiler.live import at_exit as _at_exit
from .profiler.live import timer as _timer
from .profiler.live.control import costs, print_report, report, reset, start, step, stop
from .profiler.live.exports import read_json, write_csv, write_json, write_trace
from .profiler.live.gathering import gather
from .profiler.live.profiling import profile
from .profiler.live.stages import StageTimer
from .profiler.record.rows import Row
from .ranges.choice import IMPLEMENTATION as _IMPLEMENTATION

__all__ = [
    "Row",
    "StageTimer",
    "costs",
    "gather",
    "print_report",
    "profile",
    "read_json",
    "report",
    "reset",
    "start",
    "step",
    "stop",
    "write_csv",
    "write_json",
    "write_trace",
]

# Stored pickles of a `StageTimer` name this path.
_sys.modules[f"{__name__}.stages"] = _sys.modules[StageTimer.__module__]

if _IMPLEMENTATION == "live":
    _timer.install()
    _audience.expect_timing(True)
    _at_exit.register()
