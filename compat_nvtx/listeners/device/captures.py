"""Track the CUDA graph captures in progress on any thread. Querying an event would invalidate them."""

import dataclasses
import threading
from typing import Any

import torch

from ...internals.cuda import has_started
from ...internals.flags import is_capturing_cuda_graph
from ..open_ranges.calls import next_order
from ..open_ranges.registry import registry


@dataclasses.dataclass
class Capture:
    """One CUDA graph capture in progress."""

    stream: Any
    order: int = dataclasses.field(default_factory=next_order)
    thread: int = dataclasses.field(default_factory=threading.get_ident)
    ranges: Any = None
    """This becomes a ``CapturedRanges`` when the first range is captured."""


in_progress: dict[int, Capture] = {}
reading = threading.RLock()
"""Hold this lock while querying a CUDA event, so that no capture begins in the meantime."""


def begin(graph: object) -> None:
    with reading:
        in_progress[id(graph)] = Capture(torch.cuda.current_stream() if has_started() else None)
    registry.update()


def end(graph: object) -> Capture | None:
    capture = in_progress.pop(id(graph), None)
    registry.update()
    return capture


def any_capture() -> bool:
    """Return whether any thread is capturing. Other threads are seen only if the patches are installed."""
    return bool(in_progress) or is_capturing_cuda_graph()


def current_capture() -> Capture | None:
    """Return the capture that this thread's kernels go into, or None.

    Autograd's threads launch kernels into a capture that another thread began.
    """
    captures = list(in_progress.values())
    if not (captures and is_capturing_cuda_graph()):
        return None
    return next((each for each in captures if each.thread == threading.get_ident()), captures[-1])
