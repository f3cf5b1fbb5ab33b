"""What a process has timed, and the steps that it times."""

import os
import threading
from collections import deque

import torch

from ..internals.cuda_graphs import watch_captures
from ..labels import Label
from ..settings import CAPTURE_RANGE, FILE_VARIABLES, Steps
from .device import DeviceTimer
from .nvtx import events_for
from .totals import Path, Summary
from .tree import Tree

# The trace holds the latest calls, at about 150 bytes each. More are kept when a trace file is asked for.
MAX_TRACE_EVENTS = 20_000
MAX_TRACE_EVENTS_FOR_FILE = 1_000_000

TraceEvent = tuple[Path, int, int, int | None, int | None]
"""Path, start, end, thread (None if it may overlap others), and the device's nanoseconds."""


class Recorder:
    def __init__(self) -> None:
        self.step = 0
        self.steps = Steps()
        self.recording = True
        self.compiling = 0
        """Nanoseconds that torch has spent compiling."""
        self._capture: tuple[object] | None = None
        self._events = events_for(Label(CAPTURE_RANGE))
        self.start_afresh()

    def start_afresh(self) -> None:
        """Also in a forked child, which must not report its parent's calls, or wait for its locks."""
        self.tree = Tree()
        self.device = DeviceTimer(torch.cuda, watch_captures())
        wanted = os.environ.get(FILE_VARIABLES["trace"])
        self.trace: deque[TraceEvent] = deque(
            maxlen=MAX_TRACE_EVENTS_FOR_FILE if wanted else MAX_TRACE_EVENTS
        )
        self._step_lock = threading.RLock()

    def add_compile_time(self, nanoseconds: int) -> None:
        self.compiling += nanoseconds

    def summarise(self, *, clear: bool = False) -> tuple[list[Summary], int, int]:
        """Each path, the calls past the limits, and the calls that CUDA could not time."""
        self.device.resolve(wait=True)
        skipped = self.device.skipped
        if clear:
            self.device.skipped = 0
        return *self.tree.summarise(clear=clear), skipped

    def limit_to(self, steps: Steps) -> None:
        with self._step_lock:
            self.steps = steps
            self._follow_steps()

    def next_step(self) -> None:
        with self._step_lock:
            self.step += 1
            self._follow_steps()

    def _follow_steps(self) -> None:
        recording = self.steps.holds(self.step)
        if recording and not self.recording:
            self.tree.summarise(clear=True)  # the skipped steps may have used up the paths
        self.recording = recording
        # Nsight Systems starts and stops its capture with this range.
        if recording and self._capture is None and self.steps != Steps():
            self._capture = (self._events.start(),)
        elif not recording and self._capture:
            self.device.resolve(wait=True)  # or the capture would lack the last kernels
            self._events.end(*self._capture)
            self._capture = None
