"""The one clock of steps: which step it is, whether that is timed, and how long whole steps take."""

import functools
import threading
from collections.abc import Callable
from time import perf_counter_ns
from typing import NamedTuple, Protocol

from ...kinds import WHOLE_STEP, Title
from ...labels import Label
from ...listeners.device.tracks import EventTrack, Streams
from ...listeners.nvtx.events import events_for
from ...listeners.open_ranges.calls import SplitCall, ThreadState, current
from ...listeners.open_ranges.registry import registry
from ...settings import CAPTURE_RANGE, Steps
from .device_clock import DeviceClock
from .disturbances import Disturbances
from .totals.sums import Reason, Summary, Totals
from .totals.tree import TotalsTree

_WHOLE_STEP, _USUAL_STEP, _PACE = Title(WHOLE_STEP), Title("usual step"), Title("pace")
_FIXED_WORK = range(300)


class StepWatcher(Protocol):
    """What ``--auto`` does with the time between the ranges of a step."""

    def piece_begins(self, *, is_timed: bool) -> None: ...

    def piece_ends(self, *, is_steady: bool) -> None: ...


class StepSummaries(NamedTuple):
    whole: Summary | None
    usual: Summary | None
    """The same, but a step with an evaluation is in no average."""
    pace: Summary | None
    """Of the fixed work after each step, which tells how fast the machine ran."""


class _Piece(NamedTuple):
    start: int
    thread: ThreadState
    threads_compile_time: int
    compilations_before: int
    paused_before: int
    track: EventTrack | None
    is_timed: bool


class StepClock:
    """It times a step piece by piece, so that what a script does after its last work is in no step."""

    def __init__(self, device: DeviceClock, disturbances: Disturbances, step: int = 0) -> None:
        self.step, self.chosen, self.is_in_chosen_steps = step, Steps(), True
        self.steps_timed = 0
        self.steps_with_work = 0
        """The timed steps that the host has begun, whether or not the device ever gives their times."""
        self._last_with_work: SplitCall | None = None
        self.has_counted = self._has_evaluated = False
        self.before_chosen_steps: list[Callable[[], object]] = []
        self.between_steps: list[Callable[[], object]] = []
        self._device, self._disturbances = device, disturbances
        self._watcher: StepWatcher | None = None
        self._times, self._lock = TotalsTree(), threading.RLock()
        self._piece: _Piece | None = None
        self._pieces = SplitCall(is_timed=True)
        self._just_ended: SplitCall | None = None
        """The pieces of the timed step before, until this one has work that counts."""
        self._end_capture: Callable[[], object] | None = None

    @property
    def is_running(self) -> bool:
        return self._piece is not None

    @property
    def is_timing(self) -> bool:
        return registry.is_timing and self.is_in_chosen_steps

    def be_watched_by(self, watcher: StepWatcher) -> None:
        """From now on it goes by the device's clock too, since the rows must add up to its times."""
        self._watcher = watcher

    def choose(self, steps: Steps) -> None:
        with self._lock:
            self.chosen = steps
            self._follow_chosen_steps()

    def begin_piece(self) -> None:
        """The time since the last piece was counted is in no step."""
        is_timed, track = self.is_timing, None
        if self._watcher is not None:
            self._watcher.piece_begins(is_timed=is_timed)
            track = self._device.start() if is_timed else None
        self._piece = _Piece(
            start=perf_counter_ns(),
            thread=current.thread,
            threads_compile_time=current.thread.compile_time,
            compilations_before=self._disturbances.compilations_so_far,
            paused_before=self._disturbances.paused,
            track=track,
            is_timed=is_timed,
        )

    def note_an_evaluation(self) -> None:
        self._has_evaluated = True

    def count_so_far(self) -> None:
        self._just_ended = None
        self._count_and_go_on(self._pieces)

    def count_to_last_work(self) -> None:
        """Count the time so far, into the step before if this one has had no work yet."""
        self._count_and_go_on(self._just_ended or self._pieces)

    def end_step(self) -> None:
        with self._lock:
            was_timed = self._piece is not None and self._piece.is_timed
            self._count(self._pieces)
            self._just_ended = self._pieces if self.is_timing else None
            self._pieces, self.has_counted = SplitCall(is_timed=True), True
            self._has_evaluated = False
            self.step += 1
            if self.is_timing:
                self.steps_timed += 1
            if was_timed:
                self._time_fixed_work()
            self._follow_chosen_steps()
            for action in self.between_steps:
                action()
            self.begin_piece()

    def leave_out_this_step(self) -> None:
        """It will never end."""
        for totals in (self._totals(_WHOLE_STEP), self._totals(_USUAL_STEP)):
            if totals in self._pieces.numbers:
                self._times.leave_out_the_latest(totals, Reason.UNFINISHED)

    def summaries(self, *, clear: bool) -> StepSummaries:
        found = {each.title: each for each in self._times.summarise(clear=clear)[0] if each.count}
        if clear:
            self.steps_timed = self.steps_with_work = 0
            self._last_with_work = None
            if self._watcher is None:
                self._piece = None
        return StepSummaries(found.get(_WHOLE_STEP), found.get(_USUAL_STEP), found.get(_PACE))

    def _totals(self, title: Title) -> Totals:
        return self._times.child(self._times.root, title)

    def _count_and_go_on(self, pieces: SplitCall) -> None:
        if self._piece is not None:
            self._count(pieces)
            self.begin_piece()

    def _count(self, pieces: SplitCall) -> None:
        piece, whole, usual = self._piece, self._totals(_WHOLE_STEP), self._totals(_USUAL_STEP)
        if piece is None or not piece.is_timed:
            self._times.skip_first_call(whole)
            self._times.skip_first_call(usual)
        if piece is None:
            return
        self.has_counted = True
        if piece.is_timed and pieces is not self._last_with_work:
            self.steps_with_work += 1
            self._last_with_work = pieces
        paused, track = self._disturbances.paused - piece.paused_before, piece.track
        on_host = max(perf_counter_ns() - piece.start - paused, 0)
        has_compiled = self._disturbances.compilations_so_far > piece.compilations_before
        reason = self._disturbances.reason_for(piece.start, has_compiled=has_compiled)
        compiling = piece.thread.compile_time - piece.threads_compile_time
        unusual = Reason.EVALUATED if self._has_evaluated else None

        def add(duration: int, host: int | None = None, streams: Streams | None = None) -> None:
            self._times.add(whole, duration, reason, compiling, pieces, host, streams)
            self._times.add(usual, duration, reason or unusual, pieces=pieces)

        if track is not None:
            self._device.stop(
                track, lambda time: add(max(time - paused, 0), host=on_host, streams=track.streams())
            )
        elif piece.is_timed:
            add(on_host)
        if self._watcher is not None:
            is_measured = piece.start < self._disturbances.measured_until
            self._watcher.piece_ends(is_steady=piece.is_timed and not is_measured)

    def _time_fixed_work(self) -> None:
        sum(_FIXED_WORK)  # so that the step's effect on the caches is not timed
        start = perf_counter_ns()
        sum(_FIXED_WORK)
        duration = perf_counter_ns() - start
        self._times.skip_first_call(totals := self._totals(_PACE))
        self._times.add(totals, duration)

    def _follow_chosen_steps(self) -> None:
        is_chosen = self.chosen.holds(self.step)
        if is_chosen and not self.is_in_chosen_steps:
            for action in self.before_chosen_steps:
                action()
        self.is_in_chosen_steps = is_chosen
        # Nsight Systems starts and stops its capture with this range.
        if self.is_timing and self._end_capture is None and self.chosen != Steps():
            events = events_for(Label(CAPTURE_RANGE))
            self._end_capture = functools.partial(events.end, events.start())
        elif not is_chosen and self._end_capture is not None:
            self._device.wait_for_kernels()  # or the capture would lack the last kernels
            end_capture, self._end_capture = self._end_capture, None
            end_capture()

    def for_a_forked_child(self, device: DeviceClock, disturbances: Disturbances) -> "StepClock":
        """It is in its parent's step, and has timed nothing."""
        clock = StepClock(device, disturbances, self.step)
        clock.chosen, clock.is_in_chosen_steps = self.chosen, self.is_in_chosen_steps
        return clock
