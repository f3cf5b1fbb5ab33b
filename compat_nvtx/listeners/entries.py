"""What timing and ``torch.profiler`` do where a call of a range begins and ends, outside compiled code."""

import contextvars
import dataclasses
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch

from ..internals.compilations import compilations
from ..internals.profiler import close_profiler_range, is_recording, open_profiler_range
from .device import Track
from .recorder import recorder
from .stack import Entry, Several, thread
from .totals import Totals
from .tree import Pieces


@dataclasses.dataclass(slots=True)
class _Details:
    """What only some calls have. The plain call does without, for speed."""

    counted: bool = False
    device: Track | None = None
    profiler: object = None


@dataclasses.dataclass(slots=True)
class Span:
    """A call that may overlap others."""

    entry: Entry
    handle: object
    frame: FrameType | None
    """The generator or coroutine that it is in. It encloses other ranges only while that runs."""


class _Spans:
    __slots__ = ("latest", "open")

    def __init__(self) -> None:
        self.open: contextvars.ContextVar[tuple[Span, ...]] = contextvars.ContextVar("spans", default=())
        self.latest = 0
        """When the last began. An idle entry reads no clock, and is ordered among the spans by this."""


spans = _Spans()


def begin(owner: object, emitter: Any, pieces: Pieces | None) -> Entry:
    totals, details = None, _Details()
    if recorder.on:
        totals, details.counted = recorder.tree.child(innermost(), emitter.name), recorder.in_steps
    if is_recording():
        details.profiler = open_profiler_range(emitter.name)
    if details.counted and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        details.device = recorder.device.start()
    return owner, emitter, pieces, totals, perf_counter_ns(), compilations.total, details


def end(entry: Entry, now: int, thread_id: int | None, pieces: Pieces | None) -> None:
    _, emitter, _, totals, start, compiling, details = entry
    details = details or _Details(counted=True)
    compiling = compilations.total - compiling

    def count(on_device: int | None) -> None:
        duration = now - start if on_device is None else on_device
        recorder.tree.add(totals, duration, compiling, pieces, on_device=on_device is not None)
        recorder.timeline.calls.append((emitter.name, start, now, thread_id, on_device))

    if details.device is not None:
        recorder.device.stop(details.device, count)
    elif details.counted:
        count(None)
    elif totals is not None:
        recorder.tree.mark_warm(totals)
    close_profiler_range(details.profiler)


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


def innermost() -> Totals:
    """The totals of the path that is open on this thread, although its ranges may predate the timing."""
    around = thread.stack
    # A suspended frame has no caller.
    if running := [span.entry for span in spans.open.get() if span.frame and span.frame.f_back]:
        around = sorted(running + around, key=lambda entry: entry[4])
    totals, names = recorder.tree.root, list[str]()
    for _, emitter, _, known, *_ in reversed(around):
        if known is not None:
            totals = known
            break
        emitters = [each for _, each in emitter.open_ranges()] if isinstance(emitter, Several) else [emitter]
        names += (each.name for each in reversed(emitters))
    for name in reversed(names):
        totals = recorder.tree.child(totals, name)
    return totals
