"""Notice a CUDA graph capture on any thread. Asking about an event meanwhile would ruin it."""

import dataclasses
import threading
import time
from typing import Any

import torch

from .cuda import has_started
from .flags import is_capturing_cuda_graph
from .patches import Hook, around

_LOSS = "timing may disturb a CUDA graph capture on another thread, and miss what is replayed"
CAPTURED = "_compat_nvtx_captured"
"""The attribute of a graph that holds ``Capture.notes``."""


@dataclasses.dataclass
class Capture:
    stream: Any
    began: int = dataclasses.field(default_factory=time.perf_counter_ns)
    thread: int = dataclasses.field(default_factory=threading.get_ident)
    notes: Any = None


captures: dict[int, Capture] = {}
reading = threading.RLock()
"""Held by whoever asks about an event, so that no capture begins meanwhile."""


@around(
    "torch.cuda.graphs:CUDAGraph.capture_begin",
    purpose="leave CUDA events alone during a capture",
    stage="CUDA graphs",
    loss=_LOSS,
)
def _begin(graph: object, *_: object, **__: object) -> Hook:
    with reading:
        captures[id(graph)] = Capture(torch.cuda.current_stream() if has_started() else None)
    try:
        yield
    except BaseException:
        del captures[id(graph)]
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
        capture = captures.pop(id(graph), None)
    setattr(graph, CAPTURED, capture and capture.notes)
    _begin.require_a_call()
    return None


PATCHES = (_begin, _end)


def any_capture() -> bool:
    """Whether any thread is capturing a CUDA graph. For other threads, the patches must be installed."""
    return bool(captures) or is_capturing_cuda_graph()


def current_capture() -> Capture | None:
    """The one that this thread's kernels go into. Autograd's threads launch into another thread's."""
    going_on = list(captures.values())
    if not (going_on and is_capturing_cuda_graph()):
        return None
    return next((each for each in going_on if each.thread == threading.get_ident()), going_on[-1])
