"""Start and stop torch's profiler without affecting the compilers or the user's own profilers.

``torch.profiler.profile`` would set a flag that the compilers read, and would also record each
``record_function``. If one of those ends during a later recording, torch writes to freed memory.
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
"""This is higher than all of Kineto's log levels."""
_QUIET_WARM_UP = (2, 6)
"""Earlier releases of torch log each stage of the profiler."""


def start_with_names_only() -> None:
    """Start a CPU profiler with the default configuration, which records no shapes or stacks."""
    enable(_Profile().config(), {torch.profiler.ProfilerActivity.CPU}, set())


def enable(config: object, activities: set[Any], scopes: set[Any]) -> None:
    """Prepare and start the profiler, silencing Kineto's log unless it could explain a CUPTI failure."""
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
    """Return a C int in one of torch's libraries, or a dummy if the symbol is not found.

    Setting the log level through the environment would permanently silence the user's own profilers too.
    """
    with ignoring(OSError, ValueError):  # on failure, the log is not silenced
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
    """Return whether a profiler is recording this thread. Autograd threads inherit this from the caller."""
    return bool(_autograd._profiler_enabled())


def set_paused(is_paused: bool) -> None:
    """Pause or resume the recording of ops. Allocations are still recorded during a pause."""
    _autograd._enable_record_function(not is_paused)


def stop() -> Any:
    """Stop the profiler and return its unprocessed result, or None if it was not running."""
    set_paused(False)
    with _without_kinetos_log():
        return _autograd._disable_profiler() if is_running() else None
