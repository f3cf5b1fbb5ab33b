"""Notice the tracers that run the real Python: non-strict export, make_fx, jit.trace, FX, CUDA graphs."""

import torch

# Read directly because `torch.compiler.is_exporting()` is missing up to 2.6, and a call costs more.
export_flags = vars(torch.compiler)
EXPORTING = "_is_exporting_flag"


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
