"""Tables and traces of the ranges, without a profiler. ``start()`` or ``COMPAT_NVTX_TIMING=1`` begins."""

from ..listeners.open_ranges.audience import audience as _audience
from ..ranges.choice import IMPLEMENTATION as _IMPLEMENTATION
from ..record.rows import Row
from . import at_exit as _at_exit
from . import timer as _timer
from .control import costs, print_report, report, reset, start, step, stop
from .exports import read_json, write_csv, write_json, write_trace
from .gathering import gather
from .profiling import profile
from .stages import StageTimer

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

if _IMPLEMENTATION == "live":
    _timer.install()
    _audience.expect_timing(True)
    _at_exit.register()
