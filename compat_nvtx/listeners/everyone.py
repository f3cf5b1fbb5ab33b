"""Register the default listeners for a process with ranges on. Importing ``timing`` adds the timer."""

import functools
import os

from ..internals import autograd
from ..util.imports import after_import
from .backward.forward_log import ForwardLogger
from .backward.passes import with_ranges
from .device import captures
from .device.captured import CaptureListener
from .nvtx.events import tool
from .nvtx.pusher import Pusher
from .open_ranges.calls import forget_all
from .open_ranges.paired import forget_started
from .open_ranges.registry import registry
from .stacked import PROTON, Cuspy, Proton
from .torch_profiler import TorchProfiler


def _after_fork() -> None:
    """Drop the parent's open ranges, CUDA graph captures and lock in a forked child."""
    registry.renew_lock()
    forget_all()
    forget_started()
    captures.in_progress.clear()
    registry.update()


@functools.cache
def add_listeners() -> None:
    """Register the default listeners and the backward and fork hooks, once per process."""
    registry.add(Pusher(), TorchProfiler(), Cuspy(), CaptureListener(), ForwardLogger())
    after_import(PROTON, lambda: registry.add(Proton()))
    tool.on_attaching.append(registry.update)
    autograd.wrap_each_pass(with_ranges)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
