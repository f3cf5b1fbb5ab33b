"""Define ``Session``, which holds all state of a measurement, and the stack of active sessions."""

import copy
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

from ...internals.skip_dynamo import never_compiled
from ...listeners.device.tracks import EventTrack
from ...listeners.open_ranges.calls import open_calls
from ...listeners.open_ranges.registry import registry
from ...settings import SETTINGS
from ..launcher.processes import start_time
from ..record.incidents import CompilerEvent
from ..record.rows import Compilations
from .auto.loop import Loop
from .auto.shapes import Shapes
from .device_clock import DeviceClock
from .disturbances import Disturbances
from .failed_calls import FailedCalls
from .step_clock import StepClock, StepsSoFar
from .totals.replays import Replays
from .totals.stamps import StampQueue, Stamps
from .totals.sums import Reason, Summary, Totals
from .totals.timeline import Timeline
from .totals.tree import TotalsTree

if TYPE_CHECKING:
    from .costs.collected import Collected
    from .costs.recording import Recording

_EVENTS_WITH_THEIR_STEPS, _MAX_EVENTS = 50, 200


class Summaries(NamedTuple):
    paths: list[Summary]
    steps: StepsSoFar
    overflow: int
    """This counts the calls that have no row because of the limits on the number and depth of paths."""
    skipped: int
    """This counts the calls that CUDA could not time."""


class Session:
    """All state of one measurement: the ranges' totals, the steps, the compiler's events and the costs.

    The timer and the hooks of ``--auto`` write to the current session, and ``snapshot`` turns it into a
    record. Each process has one session. ``timing.profile`` runs a second one on top of it, so that their
    results do not mix.
    """

    def __init__(self, *, is_on: bool, forked_from: "Session | None" = None) -> None:
        self.is_on = self.has_been_on = is_on
        self.tree, self.timeline = TotalsTree(), Timeline()
        self.device = DeviceClock(is_on=SETTINGS.events)
        self.stamps = StampQueue(self.tree, self.timeline)
        self.replays = Replays(self.tree, self.device, self.timeline)
        self.disturbances = Disturbances()
        self.clock = StepClock(self.device, self.disturbances)
        self.shapes = Shapes()
        self.failed_calls = FailedCalls()
        self.compiler_events: dict[tuple[str, str, int], CompilerEvent] = {}
        self.loop: Loop | None = None
        """This detects where steps end. It is None without ``--auto``."""
        self.costs: Collected | None = None
        self.range_cost = 0.0
        """This is the overhead of timing one eager range in nanoseconds, or 0 if it was not measured."""
        self.began = time.perf_counter_ns() - round((time.time() - (start_time() or time.time())) * 1e9)
        if forked_from is not None:
            self.has_been_on, self.shapes = forked_from.has_been_on, forked_from.shapes
            self.range_cost = forked_from.range_cost
            self.clock = forked_from.clock.for_a_forked_child(self.device, self.disturbances)
            if forked_from.loop is not None:
                forked_from.loop.sampler.stop()
                self.find_steps()
        # The skipped steps may have used up the paths.
        self.clock.before_chosen_steps.append(self.clear)

    @property
    def step_if_marked(self) -> int | None:
        """Return the current step's number, or None if the job is not divided into steps."""
        return self.clock.step if self.clock.step or self.loop else None

    def find_steps(self) -> None:
        """Detect the ends of steps automatically from now on, for ``--auto``."""
        self.loop = Loop(self.clock, self.tree, self.timeline, self.disturbances)

    def keep_costs(self) -> "Collected":
        """Return the session's collected costs, creating them on first use."""
        from .costs.collected import Collected

        self.costs = self.costs or Collected()
        return self.costs

    def turned_on(self) -> "Session":
        """Return a shallow copy that has timing on, and adds to this session's totals."""
        self.has_been_on = True
        inner = copy.copy(self)
        inner.is_on = True
        return inner

    def end_step(self) -> None:
        if self.loop is None:
            self.clock.end_step()
        else:
            self.loop.end_step_by_hand()

    def add_run(self, run: Stamps) -> None:
        if run.track is None:
            self.stamps.add(run)
        else:
            track, run.track = run.track, None
            self.device.submit(track, functools.partial(self._add_device_run, run, track), calls=run.size)

    def _add_device_run(self, run: Stamps, track: EventTrack, stamps: list[int]) -> None:
        run.device, run.legs = stamps, track.legs()
        self.stamps.add(run)

    def add_compilation(self, duration: int, *, is_new_code: bool) -> None:
        if not self.clock.is_timing:
            return
        if not any(open_calls()):
            self.clock.open_step.compiling_outside += duration
        self.stamps.count()
        top_calls = [
            max(top.calls_begun, top.next_number()) for top in list(self.tree.root.children.values())
        ]
        self.disturbances.add_compilation(
            duration,
            is_new_code=is_new_code,
            steps_before=self.clock.steps_timed + self.clock.chosen.start,
            calls_before=max(top_calls, default=0) - 1,
        )

    def add_compiler_event(self, event: CompilerEvent) -> None:
        key: tuple[str, str, int] = (
            event.kind,
            event.source.line,
            event.step if event.kind == "compilation" else 0,
        )
        if len(self.compiler_events) >= _EVENTS_WITH_THEIR_STEPS:
            key = next((each for each in self.compiler_events if each[:2] == key[:2]), key)
        if (known := self.compiler_events.get(key)) is not None:
            event = dataclasses.replace(known, seconds=known.seconds + event.seconds, count=known.count + 1)
        if known is not None or len(self.compiler_events) < _MAX_EVENTS:
            self.compiler_events[key] = event

    def leave_out_unfinished(self, calls: Iterable[Totals]) -> None:
        """Exclude the current step and the latest call of each range from the averages, as unfinished."""
        self.catch_up()
        for totals in calls:
            self.tree.leave_out_the_latest(totals, Reason.UNFINISHED)
        self.clock.open_step.is_disturbed = True

    def compilations(self) -> Compilations:
        return self.disturbances.by_steps if self.clock.step else self.disturbances.by_calls

    def catch_up(self) -> None:
        """Wait for the device, and add all pending times to the totals."""
        self.device.wait()
        self.replays.settle()
        self.stamps.count()

    def summarise(self, *, clear: bool = False, waits: bool = True) -> Summaries:
        """Return the totals so far. Without ``waits``, make no device call and omit pending device times."""
        if waits:
            self.catch_up()
        else:
            self.stamps.count()
        skipped = self.device.count_skipped(clear=clear)
        paths, overflow = self.tree.summarise(clear=clear)
        is_whole = self.loop is not None and self.loop.is_step_whole
        steps = self.clock.steps_so_far(is_open_step_whole=is_whole, clear=clear)
        if clear:
            self.stamps.forget_layouts()
            self.replays.forget()
            self.disturbances.clear()
            self.began = time.perf_counter_ns()
            if self.loop is not None:
                self.loop.sampler.restart()
        return Summaries(paths, steps, overflow, skipped)

    def clear(self) -> None:
        self.summarise(clear=True)

    def reset(self, skip: int = 0) -> None:
        self.clear()
        self.timeline.clear()
        if self.costs is not None:
            self.costs.clear()
        if skip:
            chosen = self.clock.chosen
            self.clock.choose(chosen._replace(start=max(self.clock.step + skip, chosen.start)))


class Sessions:
    """The stack of sessions: the process's own, then those of ``timing.costs`` and ``timing.profile``."""

    def __init__(self) -> None:
        self._stack: list[Session] = []
        self.recording: Recording | None = None
        """This is the running recording of costs. All sessions share it, since torch has one profiler."""
        self.profiler_lock = threading.Lock()
        """A recording holds this lock from before torch's profiler starts until it has stopped."""
        self.start_afresh(Session(is_on=bool(SETTINGS.timing)))

    @property
    def of_the_process(self) -> Session:
        return self._stack[0]

    def set_recording(self, recording: "Recording | None") -> None:
        self.recording = recording

    def start_afresh(self, session: Session) -> None:
        self._stack = [session]
        self._follow_the_top()

    def after_fork(self) -> None:
        """Give a forked child a new session, so it does not report its parent's calls or await its locks."""
        parent = self.of_the_process
        self.start_afresh(Session(is_on=parent.is_on, forked_from=parent))

    def begin(self, session: Session) -> Callable[[], None]:
        """Make ``session`` the current one, and return a function that ends it."""
        self._stack.append(session)
        self._follow_the_top()
        return functools.partial(self._end, session)

    def _end(self, session: Session) -> None:
        self._stack = [each for each in self._stack if each is not session]
        self._follow_the_top()

    @never_compiled
    def switch(self, is_on: bool) -> None:
        """Turn the process's timing on or off. This takes no lock, so it is safe in a signal handler."""
        for session in self._stack:
            if session.tree is self._stack[0].tree:
                session.is_on = is_on
                session.has_been_on |= is_on
        self._follow_the_top()

    @never_compiled
    def _follow_the_top(self) -> None:
        self.current = self._stack[-1]
        registry.set_timing(self.current.is_on)


sessions = Sessions()
