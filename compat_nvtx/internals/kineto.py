"""Start and stop torch's profiler, unnoticed by the compilers and by the user's own profilers.

``torch.profiler.profile`` would raise a flag that the compilers read, and would also record each
``record_function``. If one of those ends in a later recording, torch writes to freed memory.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from typing import Any

import torch

from ..environment import TORCH
from ..util.signals import ignoring

_autograd: Any = torch._C._autograd
_Profile: Any = torch.autograd.profiler.profile
_SILENT = 100
"""Above all of Kineto's levels."""
_QUIET_WARM_UP = (2, 6)
"""Earlier releases of torch log each stage of the profiler."""


def start_with_names_only() -> None:
    enable(_Profile().config(), {torch.profiler.ProfilerActivity.CPU}, set())


def enable(config: object, activities: set[Any], scopes: set[Any]) -> None:
    try:
        # If CUPTI refuses, only Kineto's log says why.
        uses_cupti = torch.profiler.ProfilerActivity.CUDA in activities and TORCH >= _QUIET_WARM_UP
        with contextlib.nullcontext() if uses_cupti else _without_kinetos_log():
            _autograd._prepare_profiler(config, activities)
    finally:  # also after Ctrl-C, since only a profiler that runs can be stopped
        with _without_kinetos_log():
            _autograd._enable_profiler(config, activities, scopes)


@functools.cache
def log_level(library: str, symbol: str) -> ctypes.c_int:
    """A variable in the environment would silence the user's own profilers too, and for good."""
    with ignoring(OSError, ValueError):  # the log then shows
        return ctypes.c_int.in_dll(
            ctypes.CDLL(os.path.join(os.path.dirname(torch.__file__), "lib", library)), symbol
        )
    return ctypes.c_int()


@contextlib.contextmanager
def _without_kinetos_log() -> Iterator[None]:
    level = log_level("libtorch_cpu.so", "_ZN9libkineto6Logger14severityLevel_E")
    before = level.value
    try:
        level.value = _SILENT
        yield
    finally:
        if level.value == _SILENT:  # Kineto sets it when it first starts
            level.value = before


def is_running() -> bool:
    """Whether a profiler records this thread. Autograd's threads inherit that from a pass's caller."""
    return bool(_autograd._profiler_enabled())


def set_paused(is_paused: bool) -> None:
    """Allocations are recorded during a pause too."""
    _autograd._enable_record_function(not is_paused)


def stop() -> Any:
    """Stop the profiler, if it still runs, and leave what it returns unread."""
    set_paused(False)
    with _without_kinetos_log():
        return _autograd._disable_profiler() if is_running() else None
