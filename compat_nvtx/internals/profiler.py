"""Ranges for ``torch.profiler``. Unlike ``record_function`` they are no operators, so are not traced."""

from typing import Any

import torch

from .fallbacks import give_up
from .flags import PROFILING, flags_of

_LOSS = "ranges will be missing from torch.profiler's traces"
_autograd: Any = torch.autograd

profiler_flags = flags_of(torch.autograd.profiler, PROFILING)


def is_recording() -> bool:
    """``emit_nvtx`` is a profiler too, but it would put each range into NVTX a second time."""
    try:
        return bool(profiler_flags[PROFILING]) and torch._C._autograd._profiler_type().name != "NVTX"
    except Exception as error:
        give_up("torch.profiler", error, _LOSS)
        return False


def open_profiler_range(name: str) -> object:
    try:
        return _autograd._record_function_with_args_enter(name)
    except Exception as error:
        give_up("torch.profiler", error, _LOSS)
        return None


def close_profiler_range(handle: object) -> None:
    try:
        if handle is not None:
            _autograd._record_function_with_args_exit(handle)
    except Exception as error:
        give_up("torch.profiler", error, _LOSS)
