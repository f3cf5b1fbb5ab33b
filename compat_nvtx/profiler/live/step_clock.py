"""Track the current step and whether it is timed, and add each step's time to the step log."""

import copy
import functools
import threading
from collections import Counter
from collections.abc import Callable
from time import perf_counter_ns
from typing import Literal, NamedTuple

from ...labels import Label
from ...listeners.device.tracks import EventTrack
from ...listeners.nvtx.events import events_for
from ...listeners.open_ranges.calls import current, innermost, next_order
from ...listeners.open_ranges.registry import registry
from ...settings import CAPTURE_RANGE, Steps
from .device_clock import DeviceClock
from .disturbances import Disturbances
from .step_log import Activity, LoggedStep, StepLog, StepPart, StepSums
from .totals.sums import Totals

_ALL_STEPS = Steps()


class StepsSoFar(NamedTuple):
    sums: StepSums
    logged: list[LoggedStep]
    streams: frozenset[object]
    """These are the CUDA streams on which the steps were timed."""


class StepClock:
    """Counts and times a session's steps. ``timing.step()`` or ``Loop`` tells it where each one ends.

    A step is timed in consecutive intervals, called laps. A lap is counted only when some work ends it, such
    as a call of a model, so whatever a script does after its last work belongs to no step.
    """

    def __init__(self, device: DeviceClock, disturbances: Disturbances, step: int = 0) -> None:
        self.step, self.chosen, self.is_in_chosen_steps = step, _ALL_STEPS, True
        self.steps_timed = self.steps_with_work = 0
        self.first_lap = self.last_lap = 0
        """These are the start of the first timed lap and the end of the last one, by ``perf_counter_ns``."""
        self.is_running = self.has_counted = self.uses_the_device = False
        self.before_chosen_steps: list[Callable[[], object]] = []
        self.between_steps: list[Callable[[], object]] = []
        self._device, self._disturbances = device, disturbances
        self._log, self._lock, self._streams = StepLog(), threading.RLock(), frozenset[object]()
        self._track: EventTrack | None = None
        self._beside = Counter[Totals]()
        self._end_capture: Callable[[], object] | None = None
        self._open_step()

    @property
    def is_timing(self) -> bool:
        return registry.is_timing and self.is_in_chosen_steps

    def choose(self, steps: Steps) -> None:
        """Time only these steps from now on."""
        with self._lock:
            self.chosen = steps
            self._follow_chosen_steps()

    def _open_step(self) -> None:
        self.open_step, self._first_order = LoggedStep(self.step), next_order()
        self.activity: Activity | Literal["loading"] | None = None

    def part(self) -> StepPart:
        """Return the part of the current step that belongs to the current activity."""
        parts = self.open_step.parts
        return parts.get(self.activity) or parts.setdefault(self.activity, StepPart())

    def begin_activity(self, activity: Activity | None) -> None:
        """Charge the time from now on to this activity, along with the data loading just before it."""
        if activity != self.activity and self.open_step.parts:
            self.count_lap()
        self.activity = activity
        if (loading := self.open_step.parts.pop("loading", None)) is not None:
            loading.merge_into(self.part())

    def is_outermost(self, parent: Totals | None) -> bool:
        """Return whether a range under ``parent`` is in no other range that began in this step."""
        if parent is None or parent.parent is None:
            return True
        outer = innermost()
        return outer is not None and outer.order < self._first_order and outer.totals is parent

    def note_outermost(self, *, is_profiled: bool) -> StepPart:
        """Note whether an outermost range was profiled, and return the step part that gets its time."""
        step, profile = self.open_step, self._disturbances.profile if is_profiled else None
        if profile is not None and profile not in step.seen_by:
            profile.steps.append(step)
        step.seen_by.add(profile)
        return self.part()

    def is_another_thread(self, thread: int) -> bool:
        """Return whether, under ``--auto``, this is not the thread whose steps are timed."""
        return thread != self._thread.id and self.uses_the_device

    def note_beside(self, totals: Totals, duration: int) -> None:
        """Note the time of another thread's outermost range, which is no part of the lap's."""
        if len(totals.path) == 1:
            self._beside[totals] += duration

    def begin_lap(self) -> None:
        """Start a lap. Any time since the last counted lap belongs to no step."""
        thread, disturbances = current.thread, self._disturbances
        self.is_running, self._is_timed = True, registry.is_timing and self.is_in_chosen_steps
        self._track = self._device.start() if self._is_timed and self.uses_the_device else None
        self._thread, self._compile_time, self._overhead = thread, thread.compile_time, thread.overhead
        self._compilations, self._paused = disturbances.compilations_so_far, disturbances.paused
        self._start = perf_counter_ns()

    def leave_hook(self, began: int) -> None:
        """Restart a lap that started inside the hook entered at ``began``, to exclude the hook's time."""
        if self.is_running and self._start > began:
            self.open_step.overhead += self._thread.overhead - self._overhead
            self._overhead, self._paused = self._thread.overhead, self._disturbances.paused
            self._start = perf_counter_ns()

    def count_lap(self, *, or_into_the_step_before: bool = False) -> None:
        """Add the running lap to the current step, and start the next lap.

        With ``or_into_the_step_before``, add it to the previous step if the current one has no time yet.
        """
        if not self.is_running:
            return
        if or_into_the_step_before and not self.open_step.is_timed and self._log.recent:
            before = self._log.recent[-1]
            self.open_step.parts.pop("loading", None)
            self._count(before, before.parts.setdefault(None, StepPart()))
        else:
            self._count(self.open_step, self.part())
        self.begin_lap()

    def _count(self, step: LoggedStep, part: StepPart) -> None:
        self.has_counted = True
        # Only now is it known that a step ran meanwhile. A server's threads may work on after the last one.
        while self._beside:
            totals, duration = self._beside.popitem()
            totals.beside_the_steps += duration
        if not self._is_timed:
            return
        end, disturbances = perf_counter_ns(), self._disturbances
        self.first_lap, self.last_lap = self.first_lap or self._start, end
        if not step.is_timed:
            step.is_timed = True
            self.steps_with_work += 1
        paused, overhead = disturbances.paused - self._paused, self._thread.overhead - self._overhead
        compiling = 0
        if disturbances.compilations_so_far > self._compilations:
            compiling, step.is_disturbed = self._thread.compile_time - self._compile_time, True
            step.compiling += compiling
        if self._start < disturbances.measured_until:
            step.is_profiled = True
        step.overhead += overhead
        on_host = end - self._start - paused - overhead
        part.host += on_host - compiling
        if (track := self._track) is None:
            part.time += on_host
            return
        step.is_on_device = True
        step.awaited += 1
        self._device.stop(track, functools.partial(self._add_device_time, step, part, track, paused))
        if track.has_failed:  # as during the capture of a CUDA graph
            step.awaited -= 1
            step.is_disturbed = True

    def _add_device_time(
        self, step: LoggedStep, part: StepPart, track: EventTrack, paused: int, time: int
    ) -> None:
        (part.merged_into or part).time += max(time - paused, 0)
        step.awaited -= 1
        self._streams |= track.streams()

    def end_step(self) -> None:
        with self._lock:
            if self.is_running:
                self._count(self.open_step, self.part())
            if self.open_step.is_timed:
                self._log.add(self.open_step)
            self.has_counted = True
            self.step += 1
            self._open_step()
            if self.is_timing:
                self.steps_timed += 1
            if self.chosen != _ALL_STEPS:
                self._follow_chosen_steps()
            for action in self.between_steps:
                action()
            self.begin_lap()

    def steps_so_far(self, *, is_open_step_whole: bool, clear: bool = False) -> StepsSoFar:
        with self._lock:
            log, last = self._log, copy.copy(self.open_step)
            last.is_disturbed |= not is_open_step_whole
            recent = [*log.recent, last] if last.is_timed else list(log.recent)
            sums = copy.deepcopy(log.sums)
            for step in recent:
                sums.add(step)
            so_far = StepsSoFar(sums, [*log.kept, *recent], self._streams)
            if clear:
                self.steps_timed = self.steps_with_work = self.first_lap = 0
                self._log, self.open_step = StepLog(), LoggedStep(self.step)
                self.is_running &= self.uses_the_device
            return so_far

    def _follow_chosen_steps(self) -> None:
        is_chosen = self.chosen.holds(self.step)
        if is_chosen and not self.is_in_chosen_steps:
            for action in self.before_chosen_steps:
                action()
        self.is_in_chosen_steps = is_chosen
        # Nsight Systems starts and stops its capture with this range.
        if self.is_timing and self._end_capture is None and self.chosen != _ALL_STEPS:
            events = events_for(Label(CAPTURE_RANGE))
            self._end_capture = functools.partial(events.end, events.start())
        elif not is_chosen and self._end_capture is not None:
            self._device.wait_for_kernels()  # or the capture would lack the last kernels
            end_capture, self._end_capture = self._end_capture, None
            end_capture()

    def for_a_forked_child(self, device: DeviceClock, disturbances: Disturbances) -> "StepClock":
        """Return a clock that is at the same step as this one, but has timed nothing."""
        clock = StepClock(device, disturbances, self.step)
        clock.chosen, clock.is_in_chosen_steps = self.chosen, self.is_in_chosen_steps
        return clock
