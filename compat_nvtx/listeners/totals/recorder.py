"""What a process has timed, and when it times."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from time import perf_counter_ns

from ...internals.unseen import never_compiled
from ...labels import Label
from ...settings import CAPTURE_RANGE, SETTINGS, Steps
from ..device.clock import DeviceClock
from ..device.tracks import Track
from ..nvtx.events import events_for
from ..open_ranges.audience import audience
from ..open_ranges.emitter import Events
from .compilations import Compilations
from .replays import Replays
from .stamps import StampQueue, Stamps
from .sums import BATCH, Summary, Totals
from .timeline import Timeline
from .tree import Tree

WHOLE_STEP, PACE = "whole step", "pace"
_FIXED_WORK = range(300)


class Recorder:
    def __init__(self) -> None:
        audience.is_timing = self.has_been_on = bool(SETTINGS.timing)
        self._switches = [bool(SETTINGS.timing)]
        """What the program has last asked for. A measurement turns timing on in spite of that."""
        self._is_set_aside = False
        self.has_package = self.has_costs = False
        self.measured_until: float = 0
        """When costs were last being measured. A call that began before then counts as a first one."""
        self.at_each_step: list[Callable[[], object]] = []
        self.step = self.steps_timed = 0
        self.steps = Steps()
        self.in_steps = True
        self._capture: tuple[Events, object] | None = None
        self.start_afresh()

    @never_compiled
    def switch(self, on: bool) -> None:
        """Turn timing on or off. Safe in a signal handler, since it takes no lock."""
        self.has_been_on |= on
        self._switches[0] = on
        audience.is_timing = on or self._is_set_aside

    def begin_measuring(self) -> None:
        audience.is_timing = self.has_been_on = self.has_costs = True

    def end_measuring(self) -> None:
        audience.is_timing = self._switches[0] or self._is_set_aside

    def start_afresh(self) -> None:
        """Make new totals and locks. A forked child must not report its parent's calls, or wait for it."""
        self.tree = Tree()
        self.device = DeviceClock(is_on=SETTINGS.events)
        self.timeline = Timeline()
        self.stamps = StampQueue(self.tree, self.timeline)
        self.replays = Replays(self.tree, self.device, self.timeline)
        self._step_lock = threading.RLock()
        self._forget_steps()

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """Time the block into totals of its own, and then go on as before."""
        kept, may_start_timing = vars(self).copy(), audience.may_start_timing
        Recorder.__init__(self)
        self._switches, self._is_set_aside = kept["_switches"], True
        audience.is_timing = audience.may_start_timing = self.has_been_on = True
        try:
            yield
        finally:
            vars(self).update(kept)
            audience.may_start_timing = may_start_timing
            self.switch(self._switches[0])

    def _forget_steps(self) -> None:
        self.whole_steps = Totals((WHOLE_STEP,), warm=True)
        """The time from each end of a step to the next, by the CPU's clock."""
        self.pace = Totals((PACE,), warm=True)
        """The time of a small, fixed piece of work after each step. It tells how fast the machine ran."""
        self._step_began: tuple[int, float] | None = None
        self._by_steps = self._by_calls = Compilations()

    def note_compilation(self, duration: int, *, is_new_code: bool) -> None:
        """Where no steps are marked, the first one is over once an outermost range has its second call."""
        if audience.is_timing and self.in_steps:
            self.stamps.count()
            tops = list(self.tree.root.children.values())
            by_steps, by_calls = (
                self.steps_timed + self.steps.start,
                any(max(each.visits, each.next_number()) > 1 for each in tops),
            )
            self._by_steps = self._by_steps.plus(duration / 1e6, is_later=is_new_code and by_steps > 0)
            self._by_calls = self._by_calls.plus(duration / 1e6, is_later=is_new_code and by_calls)

    def compilations(self) -> Compilations:
        return self._by_steps if self.step else self._by_calls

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
            self._forget_steps()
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
            self._count_step()
            self._follow_steps()
            for action in self.at_each_step:
                action()
            is_timed = audience.is_timing and self.in_steps
            self._step_began = (perf_counter_ns(), self._by_steps.total_ms) if is_timed else None

    def _count_step(self) -> None:
        if (began := self._step_began) is not None and audience.is_timing:
            duration = perf_counter_ns() - began[0]
            is_first = self._by_steps.total_ms > began[1] or began[0] < self.measured_until
            _note(self.whole_steps, ~duration if is_first else duration)
            sum(_FIXED_WORK)  # so that the step's effect on the caches is not timed
            start = perf_counter_ns()
            sum(_FIXED_WORK)
            _note(self.pace, perf_counter_ns() - start)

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


def _note(totals: Totals, duration: int) -> None:
    totals.recent.append(duration)
    if len(totals.recent) > BATCH:
        totals.compact()


recorder = Recorder()
