"""Ranges for ``torch.profiler``. Unlike ``record_function`` they are no operators, so are not traced."""

from typing import Any

import torch

from .fallbacks import give_up

_LOSS = "ranges will be missing from torch.profiler's traces"
_autograd: Any = torch.autograd


def open_profiler_range(name: str) -> object:
    try:
        return _autograd._record_function_with_args_enter(name)
    except Exception as error:
        give_up("torch.profiler", error, _LOSS)
        return None


def close_profiler_range(handle: object) -> None:
    try:
        _autograd._record_function_with_args_exit(handle)
    except Exception as error:
        give_up("torch.profiler", error, _LOSS)
