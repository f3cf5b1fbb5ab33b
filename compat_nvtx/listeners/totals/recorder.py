"""What a process has timed, and when it times."""

import functools
import threading

from ...internals.unseen import never_compiled
from ...labels import Label
from ...settings import CAPTURE_RANGE, SETTINGS, Steps
from ..device.clock import DeviceClock
from ..device.tracks import Track
from ..nvtx.events import events_for
from ..open_ranges.audience import audience
from ..open_ranges.emitter import Events
from .replays import Replays
from .stamps import StampQueue, Stamps
from .sums import Summary
from .timeline import Timeline
from .tree import Tree


class Recorder:
    def __init__(self) -> None:
        audience.is_timing = self.has_been_on = bool(SETTINGS.timing)
        self.has_package = False
        self.step = self.steps_timed = 0
        self.steps = Steps()
        self.in_steps = True
        self._capture: tuple[Events, object] | None = None
        self.start_afresh()

    @never_compiled
    def switch(self, on: bool) -> None:
        """Turn timing on or off. Safe in a signal handler, since it takes no lock."""
        self.has_been_on |= on
        audience.is_timing = on

    def start_afresh(self) -> None:
        """Make new totals and locks. A forked child must not report its parent's calls, or wait for it."""
        self.tree = Tree()
        self.device = DeviceClock(is_on=SETTINGS.events)
        self.timeline = Timeline()
        self.stamps = StampQueue(self.tree, self.timeline)
        self.replays = Replays(self.tree, self.device, self.timeline)
        self._step_lock = threading.RLock()

    def add_run(self, run: Stamps) -> None:
        if run.track is None:
            self.stamps.add(run)
        else:
            track, run.track = run.track, None
            self.device.submit(track, functools.partial(self._add_device_run, run, track), calls=run.size)

    def _add_device_run(self, run: Stamps, track: Track, stamps: list[int]) -> None:
        run.device, run.legs = stamps, track.legs()
        self.stamps.add(run)

    def catch_up(self) -> None:
        self.device.wait()
        self.replays.settle()
        self.stamps.count()

    def summarise(self, *, clear: bool = False) -> tuple[list[Summary], int, int]:
        """Each path, the calls past the limits, and the calls that CUDA could not time."""
        self.catch_up()
        held_up = self.device.held_up()
        skipped = self.device.skipped + (self.device.discard() if clear and held_up else held_up)
        found = self.tree.summarise(clear=clear)
        if clear:
            self.device.skipped = self.steps_timed = 0
            self.stamps.forget_layouts()
            self.replays.forget()
        return *found, skipped

    def reset(self) -> None:
        self.summarise(clear=True)
        self.timeline.clear()

    def limit_to(self, steps: Steps) -> None:
        with self._step_lock:
            self.steps = steps
            self._follow_steps()

    def next_step(self) -> None:
        with self._step_lock:
            self.step += 1
            self.steps_timed += audience.is_timing and self.in_steps
            self._follow_steps()

    def _follow_steps(self) -> None:
        in_steps = self.steps.holds(self.step)
        if in_steps and not self.in_steps:
            self.summarise(clear=True)  # the skipped steps may have used up the paths
        self.in_steps = in_steps
        # Nsight Systems starts and stops its capture with this range.
        if in_steps and audience.is_timing and self._capture is None and self.steps != Steps():
            events = events_for(Label(CAPTURE_RANGE))
            self._capture = events, events.start()
        elif not in_steps and self._capture:
            self.device.wait_for_kernels()  # or the capture would lack the last kernels
            (events, handle), self._capture = self._capture, None
            events.end(handle)


recorder = Recorder()
