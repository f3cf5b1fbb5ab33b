"""Make ``torch.profiler.record_function`` open one of our ranges too.

The class is patched in place, so existing imports of it are affected.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, Optional  # noqa: F401  (TorchScript looks the original's names up here)

import torch
from torch.compiler import is_dynamo_compiling

from ..compiler.dynamo.traced_record_function import trace_as_a_range
from ..internals.modules import is_torchs_private
from ..internals.patches import Patch
from ..internals.skip_dynamo import call_without_dynamo, never_compiled
from ..labels import make_label
from ..listeners.nvtx.emitters import emitter_for_label, remember
from ..listeners.open_ranges.blocks import SUSPENDS
from ..listeners.open_ranges.emitter import Emitter
from .live import LiveRange, range_for_label

_OPEN = "_nvtx_ranges"
_by_name: dict[str, LiveRange] = {}


def _companion_range(name: str) -> LiveRange:
    """Return the range for a ``record_function``.

    It is hidden from torch.profiler, which still gets the original.
    """
    if (found := _by_name.get(name)) is None:
        shown = emitter_for_label(make_label(name, (), {}))
        found = LiveRange(Emitter(shown.label, shown.events, is_profiled=False))
        remember(_by_name, name, found)
    return found


def _is_called_by_compiler(frame: Any) -> bool:
    """Return whether the caller is one of torch's compilers, which time their stages this way."""
    while frame.f_back and frame.f_globals.get("__name__") == "contextlib":
        frame = frame.f_back
    return is_torchs_private(frame.f_globals.get("__name__"))


def _entering(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    @never_compiled
    def enter(self: Any) -> Any:
        if is_dynamo_compiling():
            return original(self)
        is_wanted = not call_without_dynamo(_is_called_by_compiler, sys._getframe(1))
        result = original(self)
        ours = (
            call_without_dynamo(_companion_range, self.name) if is_wanted and type(self.name) is str else None
        )
        vars(self).setdefault(_OPEN, []).append(ours)
        if ours is not None:
            ours.__enter__(2)
        return result

    return enter


def _exiting(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    @never_compiled
    def leave(self: Any, exc_type: Any, exc_value: Any, traceback: Any) -> Any:
        if not is_dynamo_compiling() and vars(self).get(_OPEN) and (ours := vars(self)[_OPEN].pop()):
            ours.__exit__(exc_type, exc_value, traceback, 2)
        return original(self, exc_type, exc_value, traceback)

    return leave


def _decorating(original: Callable[..., Any]) -> Callable[..., Any]:
    def decorate(self: Any, func: Any) -> Any:
        is_plain = inspect.isfunction(func) and not func.__code__.co_flags & SUSPENDS
        if not is_plain or type(self) is not torch.profiler.record_function:
            return original(self, func)
        return range_for_label(make_label(self.name, (), {}))(func)

    return decorate


PATCHES = (
    trace_as_a_range,
    *(
        Patch(
            f"torch.autograd.profiler:record_function.{method}",
            replace,
            purpose="make record_function a range of ours too",
            cause="torch has no hook for record_function outside its profiler",
            stage="patch_nvtx",
            loss="record_function is no range of ours",
        )
        for method, replace in (("__enter__", _entering), ("__exit__", _exiting), ("__call__", _decorating))
    ),
)
