"""What torch is doing right now: tracing, exporting, profiling, running CUDA."""

from collections.abc import Callable, Mapping

import torch

from ..environment import TORCH
from .fallbacks import give_up, private

CUDA_STARTED = "_initialized"
_TRACERS_LOSS = "names with a tensor or an object in them will show their template, and tracing may be timed"
PROFILING = "_is_profiler_enabled"


def flags_of(module: object, name: str) -> Mapping[str, object]:
    """Where a range can read torch's flag ``name`` without the cost of a call.

    If the flag is gone it reads as true, which sends the reader down its slower path.
    """
    if name in vars(module):
        return vars(module)
    give_up(name, "the flag is gone", "ranges will cost more")
    return {name: True}


def is_exporting() -> bool:
    """Always false before torch 2.7, which has no way to tell."""
    return TORCH >= (2, 7) and torch.compiler.is_exporting()


def is_capturing_cuda_graph() -> bool:
    try:
        return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]
    except RuntimeError:  # CUDA has failed, and the model's next call of it will say so
        return False


def is_tracing() -> bool:
    """Whether reading a tensor or a proxy now could end up in somebody's graph."""
    try:
        return bool(
            torch._C._len_torch_dispatch_stack()
            or torch._C._is_tracing()
            or _is_fx_tracing()
            or is_capturing_cuda_graph()
        )
    except Exception as error:
        give_up("noticing tracers", error, _TRACERS_LOSS)
        return True


dispatch_modes: Callable[[], int] = private(
    torch._C, "_len_torch_dispatch_stack", otherwise=int, loss=_TRACERS_LOSS
)
"""How many are active on this thread. With none, nothing is symbolic."""


def is_symbolic() -> bool:
    """Whether ops are being traced or run on fake tensors, so that nothing is computed."""
    try:
        keys = torch._C._TorchDispatchModeKey
        modes = (keys.FAKE, keys.PROXY, keys.FUNCTIONAL) if dispatch_modes() else ()
        return any(torch._C._get_dispatch_mode(key) is not None for key in modes)
    except Exception as error:
        give_up("noticing tracers", error, _TRACERS_LOSS)
        return False


def _is_fx_tracing() -> bool:
    fx = torch.fx._symbolic_trace
    return bool(fx.is_fx_symbolic_tracing() if hasattr(fx, "is_fx_symbolic_tracing") else fx.is_fx_tracing())
