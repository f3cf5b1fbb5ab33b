"""Tables and traces of the ranges, without a profiler. ``start()`` or ``COMPAT_NVTX_TIMING=1`` begins."""

from ..ranges.choice import IMPLEMENTATION as _IMPLEMENTATION
from . import at_exit as _at_exit
from .control import costs, print_report, report, reset, start, step, stop
from .exports import read_json, write_csv, write_json, write_trace
from .profiling import profile
from .ranks import gather
from .rows import Row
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
    _at_exit.register()
