"""Time a callable, and keep the result in a form that can be compared later."""

from ..profiler.record.benchmarks import Gpu, PerfResult, SessionData
from .measuring import measure, time_func
from .results import read_json, write_csv, write_json

__all__ = ["Gpu", "PerfResult", "SessionData", "measure", "read_json", "time_func", "write_csv", "write_json"]
