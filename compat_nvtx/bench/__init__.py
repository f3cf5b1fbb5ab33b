"""Time a callable, and keep the result in a form that can be compared later."""

from ..machine import Gpu
from .measuring import measure, time_func
from .results import PerfResult, read_json, write_csv, write_json
from .session import SessionData

__all__ = ["Gpu", "PerfResult", "SessionData", "measure", "read_json", "time_func", "write_csv", "write_json"]
