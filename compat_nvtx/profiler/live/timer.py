"""Time eager calls and runs of compiled code, and add the results to the current session."""

import functools
import os
from collections.abc import Callable, Iterator
from itertools import repeat, starmap
from time import perf_counter_ns

from ...compiler.backends import cuda_graphs
from ...compiler.dynamo import compile_time
from ...internals import autograd
from ...internals.flags import dispatch_modes, is_symbolic
from ...labels import Label
from ...listeners.device.captured import CapturedRanges, ReplayContext
from ...listeners.device.moved import devices_of
from ...listeners.device.tracks import EventTrack
from ...listeners.open_ranges.calls import Call, innermost
from ...listeners.open_ranges.emitter import SILENT, Emitter
from ...listeners.open_ranges.registry import ActiveListeners, Listener, Priority, registry
from ...listeners.open_ranges.runs import Run
from ...settings import SETTINGS
from .session import Session, sessions
from .totals.stamps import Stamps
from .totals.sums import Reason


class Timer(Listener):
    """This listener measures every timed range.

    An eager call is timed in ``open`` and ``close``. For compiled code, ``follow`` returns an iterator that
    takes a timestamp at each range boundary. Both use CUDA events too when device timing is on.
    """

    priority = Priority.TIMER

    def is_listening(self, is_timed: bool) -> bool:
        return is_timed

    def open(self, call: Call) -> None:
        if dispatch_modes() and is_symbolic():  # tracing does not count as a call
            return
        session = call.session = sessions.current
        outer = innermost()
        # The parent is nearly always the innermost call, which has found its own totals already.
        if (
            outer
            and outer.start
            and outer.session is session
            and not (outer.is_span or autograd.shared_passes)
        ):
            parent = outer.totals
        else:
            parent = session.tree.innermost()
        title = call.emitter.title
        totals = call.totals = parent.children.get(title) or session.tree.child(parent, title)
        if call.pieces is None or not call.pieces.numbers:
            totals.calls_begun += 1
        if not session.clock.is_in_chosen_steps:
            return
        if session.device.is_on:
            call.track = session.device.start()
        elif session.device.skips_a_capture(calls=1):
            return
        call.paused = -call.thread.overhead  # `close` adds what that has risen to
        call.start = perf_counter_ns()

    def close(self, call: Call) -> None:
        end, start, session = perf_counter_ns(), call.start, call.session
        if start is None:
            if session is not None and call.totals is not None:
                session.tree.skip_first_call(call.totals)
            return
        call.start = None
        duration, compiling, reason = max(end - start - call.paused - call.thread.overhead, 0), 0, None
        if call.compilations or start < session.disturbances.measured_until:
            compiling = sum(ended - began for began, ended in call.compilations)
            reason = session.disturbances.reason_for(start, has_compiled=compiling > 0)
        if call.has_failed:
            session.failed_calls.add(call.totals, duration)
        thread = None if call.is_span else call.thread.id
        clock, part = session.clock, None
        if clock.is_running and clock.is_outermost(call.totals.parent):
            part = clock.note_outermost(is_profiled=reason is Reason.MEASURED)
            if clock.is_another_thread(call.thread.id):
                clock.note_beside(call.totals, duration)
        if call.track is None:
            if part is not None:
                part.add_range(call.totals.path, duration)
            session.tree.add(call.totals, duration, reason, compiling, call.pieces)
            session.timeline.calls.append((call.emitter.name, start, end, thread, None))
            return
        track, call.track = call.track, None
        count = functools.partial(
            session.tree.add,
            call.totals,
            reason=reason,
            compiling=compiling,
            pieces=call.pieces,
            host=duration,
        )
        timed, path = (call.emitter.name, start, end, thread), call.totals.path
        paused = end - start - duration if reason is Reason.MEASURED else 0

        def on_result(time: int) -> None:
            count(time := max(time - paused, 0), streams=track.streams())
            session.timeline.calls.append((*timed, time))
            if part is not None:
                part.add_range(path, time)

        session.device.stop(track, on_result)

    def follow(self, run: Run) -> Iterator[object] | None:
        if is_symbolic():
            return None
        session, script = sessions.current, run.script
        layout, size = (
            session.stamps.layout(script, parent := session.tree.innermost()),
            len(script.outline.pieces),
        )
        if not session.clock.is_in_chosen_steps or session.device.skips_a_capture(calls=size):
            layout.skip_first_calls()
            return None
        stamps = Stamps(layout, run.thread.id, run.frame, run.backward_pass, size)
        if session.clock.is_running and layout.outermost and session.clock.is_outermost(parent):
            is_profiled = perf_counter_ns() < session.disturbances.measured_until
            stamps.step_part = session.clock.note_outermost(is_profiled=is_profiled)
        run.at_end.append(functools.partial(_count_run, session, run, [stamps]))
        clock = map(stamps.host.append, starmap(perf_counter_ns, repeat(())))
        if not (session.device.is_on and (devices := devices_of(script))):
            return clock
        stamps.track = EventTrack()
        return zip(clock, stamps.track.boundaries(devices, script.switches_streams), strict=False)


def _count_run(session: Session, run: Run, uncounted: list[Stamps]) -> None:
    if not uncounted:  # after Ctrl-C, a run can end twice
        return
    stamps = uncounted.pop()
    if run.has_failed:
        stamps.cut_short(perf_counter_ns())
    stamps.compilations, stamps.pauses = run.compilations, tuple(run.pauses)
    stamps.is_measured = bool(stamps.host) and stamps.host[0] < session.disturbances.measured_until
    if stamps.step_part is not None and session.clock.is_another_thread(stamps.thread):
        for totals, duration in stamps.outermost_times(stamps.host):
            session.clock.note_beside(totals, duration)
    session.add_run(stamps)


def begin_replay(graph: CapturedRanges, context: Callable[[], ReplayContext]) -> Callable[[], None] | None:
    session = sessions.current
    return session.replays.begin(graph, context()) if session.clock.is_timing else None


def range_cost() -> float:
    """Return the minimum overhead of timing an empty range, in nanoseconds. No profiler sees the probes."""
    emitter, listeners, times = Emitter(Label("empty"), SILENT), ActiveListeners([Timer()]), []
    end_session = sessions.begin(Session(is_on=True))
    try:
        for _ in range(50):
            began = perf_counter_ns()
            (call := Call(emitter)).open(listeners)
            call.close()
            times.append(perf_counter_ns() - began)
    finally:
        end_session()
    return min(times)


def _add_compilation(duration: int, is_new_code: bool) -> None:
    sessions.current.add_compilation(duration, is_new_code=is_new_code)


@functools.cache
def install() -> None:
    registry.add(Timer())
    cuda_graphs.replay_timers.append(begin_replay)
    compile_time.counters.append(_add_compilation)
    sessions.of_the_process.clock.choose(SETTINGS.steps)
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=sessions.after_fork)
