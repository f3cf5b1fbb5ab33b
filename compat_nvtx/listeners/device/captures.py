"""The CUDA graph captures that are going on, on any thread. Asking about an event would ruin them."""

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
    stream: Any
    order: int = dataclasses.field(default_factory=next_order)
    thread: int = dataclasses.field(default_factory=threading.get_ident)
    ranges: Any = None
    """The ``CapturedRanges``, once there are some."""


in_progress: dict[int, Capture] = {}
reading = threading.RLock()
"""Held by whoever asks about an event, so that no capture begins meanwhile."""


def begin(graph: object) -> None:
    with reading:
        in_progress[id(graph)] = Capture(torch.cuda.current_stream() if has_started() else None)
    registry.update()


def end(graph: object) -> Capture | None:
    capture = in_progress.pop(id(graph), None)
    registry.update()
    return capture


def any_capture() -> bool:
    """Whether any thread is capturing a CUDA graph. For other threads, the patches must be installed."""
    return bool(in_progress) or is_capturing_cuda_graph()


def current_capture() -> Capture | None:
    """The capture that this thread's kernels go into. Autograd's threads launch into another thread's."""
    captures = list(in_progress.values())
    if not (captures and is_capturing_cuda_graph()):
        return None
    return next((each for each in captures if each.thread == threading.get_ident()), captures[-1])
