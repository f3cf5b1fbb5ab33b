"""The listeners that every process has while ranges are on."""

import functools
import os

from ..internals import autograd
from ..internals.imports import after_import
from ..settings import SETTINGS
from .backward.forward_log import ForwardLogger
from .backward.passes import with_ranges
from .device import captures
from .device.captured import CaptureNoter
from .nvtx.events import tool
from .nvtx.pusher import Pusher
from .open_ranges.audience import audience
from .open_ranges.calls import forget_all
from .open_ranges.paired import forget_started
from .stacked import PROTON, Cuspy, Proton
from .torch_profiler import TorchProfiler
from .totals.recorder import recorder
from .totals.timer import Timer


def _after_fork() -> None:
    audience.renew_lock()
    recorder.start_afresh()
    forget_all()
    forget_started()
    captures.going_on.clear()
    audience.update()


@functools.cache
def add_listeners() -> None:
    # The timer is the last to open and the first to close, so that the others' work is not in a range's time.
    audience.add(Pusher(), TorchProfiler(), Cuspy(), CaptureNoter(), ForwardLogger(), Timer())
    after_import(PROTON, lambda: audience.add(Proton()))
    tool.on_attaching.append(audience.update)
    autograd.around_each_pass.append(with_ranges)
    recorder.limit_to(SETTINGS.steps)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
