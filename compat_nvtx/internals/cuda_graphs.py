"""Notice a CUDA graph capture on any thread. Asking about an event meanwhile would ruin it."""

from .flags import is_capturing_cuda_graph
from .patches import Hook, around

_LOSS = "timing may disturb a CUDA graph capture on another thread"
_capturing: set[int] = set()


@around(
    "torch.cuda.graphs:CUDAGraph.capture_begin",
    purpose="leave CUDA events alone during a capture",
    stage="CUDA graphs",
    loss=_LOSS,
)
def _begin(graph: object, *_: object, **__: object) -> Hook:
    _capturing.add(id(graph))
    try:
        yield
    except BaseException:
        _capturing.discard(id(graph))
        raise
    return None


@around(
    "torch.cuda.graphs:CUDAGraph.capture_end",
    purpose="read CUDA events again after a capture",
    stage="CUDA graphs",
    loss=_LOSS,
)
def _end(graph: object, *_: object, **__: object) -> Hook:
    try:
        yield
    finally:
        _capturing.discard(id(graph))
    _begin.require_a_call()
    return None


PATCHES = (_begin, _end)


def any_capture() -> bool:
    """Whether any thread is capturing a CUDA graph. For other threads, the patches must be installed."""
    return bool(_capturing) or is_capturing_cuda_graph()
