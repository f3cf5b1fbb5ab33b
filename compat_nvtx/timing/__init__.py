"""Tables and traces of the ranges, without a profiler. ``COMPAT_NVTX_TIMING=1`` turns them on."""

from .control import print_report, report, reset, step
from .exports import read_json, write_csv, write_json, write_trace
from .ranks import gather
from .rows import Row
from .stages import StageTimer

__all__ = [
    "Row",
    "StageTimer",
    "gather",
    "print_report",
    "read_json",
    "report",
    "reset",
    "step",
    "write_csv",
    "write_json",
    "write_trace",
]
