"""Notice the tracers that run the real Python: non-strict export, make_fx, jit.trace, FX, CUDA graphs."""

from collections.abc import Mapping

import torch


def flags_of(module: object, name: str) -> Mapping[str, object]:
    """Where a range can read torch's flag ``name`` without the cost of a call. False if there is none."""
    return vars(module) if name in vars(module) else {name: False}


EXPORTING = "_is_exporting_flag"
export_flags = flags_of(torch.compiler, EXPORTING)


def is_capturing_cuda_graph() -> bool:
    try:
        return bool(torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())  # type: ignore[no-untyped-call]
    except Exception:
        return False


def is_tracing() -> bool:
    """Whether reading a tensor or a proxy now could end up in somebody's graph."""
    try:
        fx = torch.fx._symbolic_trace
        return bool(
            torch._C._len_torch_dispatch_stack()
            or torch._C._is_tracing()
            or getattr(fx, "is_fx_symbolic_tracing", fx.is_fx_tracing)()
            or is_capturing_cuda_graph()
        )
    except Exception:
        return True
