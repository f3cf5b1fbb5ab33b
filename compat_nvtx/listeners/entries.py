"""What timing and ``torch.profiler`` do where a call of a range begins and ends, outside compiled code."""

import dataclasses
from collections.abc import Callable
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch

from ..internals.autograd_graph import next_number
from ..internals.compilations import compilations
from ..internals.cuda_graphs import captures, current_capture
from ..internals.flags import is_symbolic
from ..internals.profiler import close_profiler_range, is_recording, open_profiler_range
from . import captured
from .events import Track
from .open_paths import Span, current_pass, innermost, spans
from .recorder import recorder
from .script import Piece
from .stack import Entry
from .tree import TIMED, Pieces


@dataclasses.dataclass(slots=True)
class _Details:
    """What only some calls have. The plain call does without, for speed."""

    counted: bool = False
    device: Track | None = None
    captured: Track | None = None
    profiler: int | None = None
    afterwards: Callable[[], None] | None = None


def begin(owner: object, emitter: Any, pieces: Pieces | None) -> Entry:
    totals, details = None, _Details()
    if is_symbolic():  # tracing is no call
        return owner, emitter, pieces, None, perf_counter_ns(), 0, details, None
    if recorder.on if pieces is None else pieces.setdefault(TIMED, recorder.on):
        totals = recorder.tree.child(innermost(recorder.tree), emitter.name)
        details.counted = recorder.in_steps
        totals.visits += pieces is None or len(pieces) == 1
    if (is_profiled := is_recording()) and emitter.is_profiled:
        details.profiler = open_profiler_range(emitter.name)
    if captures and (capture := current_capture()):
        details.captured = captured.note(capture, [(emitter.name,)], [Piece(0, 0, 1)])
        if details.captured:
            details.captured.begin([torch.cuda.current_stream()])
    if details.counted:
        details.device = recorder.device.start()
    number = next_number() if totals or is_profiled or emitter.emits else None
    return owner, emitter, pieces, totals, perf_counter_ns(), compilations.total, details, number


def open_as_recomputed(emitter: Any, owner: object, pieces: Pieces | None) -> bool:
    backward = current_pass()
    return backward is not None and bool(backward.open_again(emitter, owner, pieces))


def end(entry: Entry, now: int, thread_id: int | None, pieces: Pieces | None) -> None:
    _, emitter, _, totals, start, compiling, details, _ = entry
    details = details or _Details(counted=True)
    compiling = compilations.total - compiling

    def count(on_device: int | None) -> None:
        duration, host = (now - start, None) if on_device is None else (on_device, now - start)
        recorder.tree.add(totals, duration, compiling, pieces, host=host)
        recorder.timeline.calls.append((emitter.name, start, now, thread_id, on_device))

    if details.captured is not None:
        details.captured.mark()
    if details.device is not None:
        recorder.device.stop(details.device, count)
    elif details.counted:
        count(None)
    elif totals is not None:
        recorder.tree.mark_warm(totals)
    close_profiler_range(details.profiler)
    if details.afterwards:
        details.afterwards()


def begin_span(emitter: Any, frame: FrameType | None) -> Span:
    handle = emitter.events.start()
    span = Span(begin(None, emitter, None), handle, frame)
    if frame is not None:
        spans.latest = span.entry[4]
        spans.open.set((*(each for each in spans.open.get() if each.frame), span))
    return span


def end_span(span: Span) -> None:
    now = perf_counter_ns()
    if span.frame:
        span.frame = None
        spans.open.set(tuple(each for each in spans.open.get() if each.frame))
    end(span.entry, now, None, None)
    span.entry[1].events.end(span.handle)
