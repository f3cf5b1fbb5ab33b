"""Detect what torch is doing right now, such as tracing, exporting or capturing a CUDA graph."""

import sys
from collections.abc import Callable
from typing import Any

import torch

from ..environment import TORCH
from ..util.signals import reraise_from_handler
from .fallbacks import private, warn_of_lost_feature

_TRACERS_LOSS = "names with a tensor or an object in them will show their template, and tracing may be timed"


def is_called_by(module: str, function: str | None = None) -> bool:
    """Return whether this thread's stack has a frame from ``module`` or one of its submodules.

    If ``function`` is given, the frame must also have that name.
    """
    frame: Any = sys._getframe()
    while (frame := frame.f_back) is not None:
        if function in (None, frame.f_code.co_name) and f"{frame.f_globals.get('__name__')}.".startswith(
            f"{module}."
        ):
            return True
    return False


def is_exporting() -> bool:
    """Return whether this thread is in ``torch.export``.

    The stack is checked because torch's flag is shared by all threads. That flag is missing before 2.7, so
    the result there is false.
    """
    return TORCH >= (2, 7) and torch.compiler.is_exporting() and is_called_by("torch.export")


def is_in_a_compilation() -> bool:
    """Return whether Dynamo or its backend is compiling on this thread."""
    return torch._guards.CompileContext.try_get() is not None


def is_capturing_cuda_graph() -> bool:
    try:
        return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]
    except RuntimeError as error:  # CUDA has failed; the model's next CUDA call will report it
        reraise_from_handler(error)
        return False


def is_tracing() -> bool:
    """Return whether reading a tensor or a proxy now could be recorded in a graph."""
    try:
        return bool(
            torch._C._len_torch_dispatch_stack()
            or torch._C._is_tracing()
            or _is_fx_tracing()
            or is_capturing_cuda_graph()
        )
    except Exception as error:
        warn_of_lost_feature("noticing tracers", error, _TRACERS_LOSS)
        return True


dispatch_modes: Callable[[], int] = private(
    torch._C, "_len_torch_dispatch_stack", otherwise=int, loss=_TRACERS_LOSS
)


def is_symbolic() -> bool:
    """Return whether ops are being traced or run on fake tensors, so that nothing is computed."""
    try:
        if not dispatch_modes():
            return False
        keys = torch._C._TorchDispatchModeKey
        return any(
            torch._C._get_dispatch_mode(key) is not None for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL)
        )
    except Exception as error:
        warn_of_lost_feature("noticing tracers", error, _TRACERS_LOSS)
        return False


def _is_fx_tracing() -> bool:
    """Return whether this thread is tracing with FX. FX's flag is global, so the stack is checked too."""
    fx = torch.fx._symbolic_trace
    is_set = fx.is_fx_symbolic_tracing() if hasattr(fx, "is_fx_symbolic_tracing") else fx.is_fx_tracing()
    return bool(is_set) and is_called_by(fx.__name__)
