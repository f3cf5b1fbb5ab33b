"""The listener that times calls, and the runs of compiled code."""

from collections.abc import Iterator
from functools import partial
from itertools import repeat, starmap
from time import perf_counter_ns
from typing import Any

from ...internals.flags import is_symbolic
from ..device.moved import devices_of
from ..device.tracks import Track
from ..open_ranges.audience import Listener
from ..open_ranges.calls import Call, Pieces
from ..open_ranges.runs import Run
from .recorder import recorder
from .stamps import Stamps
from .sums import Totals


class Timer(Listener):
    def is_listening(self, is_timed: bool) -> bool:
        return is_timed

    def open(self, call: Call) -> None:
        if is_symbolic():  # tracing is no call
            return
        tree = recorder.tree
        call.totals = totals = tree.child(tree.innermost(), call.emitter.name)
        totals.visits += call.pieces is None or not call.pieces.numbers
        if recorder.in_steps and not recorder.device.skips_a_capture(calls=1):
            call.track = recorder.device.start()
            call.start = perf_counter_ns()

    def close(self, call: Call) -> None:
        end, start, track = perf_counter_ns(), call.start, call.track
        call.start = call.track = None
        if start is None:
            if call.totals is not None:
                recorder.tree.mark_warm(call.totals)
            return
        compiling = sum(ended - began for began, ended in call.compilations) if call.compilations else 0
        paused = sum(ended - began for began, ended in call.pauses if began > start) if call.pauses else 0
        thread = None if call.is_span else call.thread.id
        timed = call.emitter.name, start, end, thread
        count = call.totals, call.pieces, compiling, paused, start < recorder.measured_until, timed, track
        if track is None:
            _count(*count, None)
        else:
            recorder.device.stop(track, partial(_count, *count))

    def follow(self, run: Run) -> Iterator[object] | None:
        if is_symbolic():
            return None
        script = run.script
        layout = recorder.stamps.layout(script, recorder.tree.innermost())
        if not recorder.in_steps or recorder.device.skips_a_capture(calls=len(script.outline.pieces)):
            layout.mark_warm()
            return None
        stamps = Stamps(layout, run.thread.id, run.frame, run.backward_pass, len(script.outline.pieces))
        run.at_end.append(partial(_count_run, run, [stamps]))
        clock = map(stamps.host.append, starmap(perf_counter_ns, repeat(())))
        if not (recorder.device.is_on and (devices := devices_of(script))):
            return clock
        stamps.track = Track()
        return zip(clock, stamps.track.boundaries(devices, script.switches_streams), strict=False)


def _count(
    totals: Totals,
    pieces: Pieces | None,
    compiling: int,
    paused: int,
    is_measured: bool,
    timed: Any,
    track: Track | None,
    on_device: int | None,
) -> None:
    name, start, end, thread = timed
    duration, host = (end - start - paused, None) if on_device is None else (on_device, end - start - paused)
    streams = None if track is None else track.streams()
    recorder.tree.add(totals, duration, compiling, pieces, host=host, streams=streams, is_first=is_measured)
    recorder.timeline.calls.append((name, start, end, thread, on_device))


def _count_run(run: Run, uncounted: list[Stamps]) -> None:
    if uncounted:
        stamps = uncounted.pop()
        if run.has_failed:
            stamps.cut_short(perf_counter_ns())
        stamps.compilations, stamps.pauses = run.compilations, run.pauses
        stamps.is_measured = bool(stamps.host) and stamps.host[0] < recorder.measured_until
        recorder.add_run(stamps)
