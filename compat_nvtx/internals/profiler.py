"""Ranges for ``torch.profiler``. Unlike ``record_function`` they are no operators, so are not traced.

A handle that ends, or is freed, during a later recording than its own makes torch write to freed memory. So
the handles are all kept here, and dropped between two recordings; a range has only a number.
"""

import itertools
from typing import Any

import torch

from .fallbacks import give_up
from .flags import PROFILING, flags_of
from .patches import around

_LOSS = "ranges will be missing from torch.profiler's traces"
_autograd: Any = torch.autograd

profiler_flags = flags_of(torch.autograd.profiler, PROFILING)
_began_before_us = bool(vars(torch.autograd.profiler).get(PROFILING))
_handles: dict[int | None, object] = {}
_numbers = itertools.count()


@around(
    "torch.autograd.profiler:_set_is_profiler_enabled",
    purpose="keep a range of one recording from ending in the next",
    stage="torch.profiler",
    loss=_LOSS,
)
def _between_recordings(*_: object, **__: object) -> None:
    _handles.clear()


PATCHES = (_between_recordings,)


def is_recording() -> bool:
    """``emit_nvtx`` is a profiler too, but it would put each range into NVTX a second time."""
    try:
        if not profiler_flags[PROFILING] or torch._C._autograd._profiler_type().name == "NVTX":
            return False
    except Exception as error:
        give_up("torch.profiler", error, _LOSS)
        return False
    if vars(torch.autograd.profiler).get(PROFILING) and not _began_before_us:
        _between_recordings.require_a_call()
    return not _between_recordings.failures


def open_profiler_range(name: str) -> int | None:
    try:
        _handles[number := next(_numbers)] = _autograd._record_function_with_args_enter(name)
    except Exception as error:
        give_up("torch.profiler", error, _LOSS)
        return None
    return number


def close_profiler_range(number: int | None) -> None:
    try:
        if (handle := _handles.pop(number, None)) is not None:
            _autograd._record_function_with_args_exit(handle)
    except Exception as error:
        give_up("torch.profiler", error, _LOSS)
