"""The emitter that also times its range. It is only imported while timing is on."""

import contextvars
import dataclasses
import os
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch

from ..internals.compilations import watch_compilations
from ..internals.flags import CUDA_STARTED, PROFILING, flags_of
from ..internals.frames import call_unseen, never_compiled
from ..internals.profiler import close_profiler_range, open_profiler_range
from ..labels import Label
from ..settings import SETTINGS
from .device import Started
from .emitter import Emitter
from .nvtx import SILENT, Events
from .recorder import Recorder
from .stack import close_buried, forget_all, thread
from .totals import Totals
from .tree import Pieces

recorder = Recorder()
_cuda_flags = flags_of(torch.cuda, CUDA_STARTED)
_profiler_flags = flags_of(torch.autograd.profiler, PROFILING)


@dataclasses.dataclass(slots=True)
class _Details:
    """What only some calls have. The plain call does without, for speed."""

    recording: bool
    on_device: bool = False
    device: Started | None = None
    profiler: object = None


_Entry = tuple[object, Emitter, Pieces | None, Totals, int, int, _Details | None]
"""An entry of the stack, then its totals, its start, the compile time at its start, and the details."""
_NO_ENTRY: Any = (None,) * 7


@dataclasses.dataclass(slots=True)
class _Span:
    """A call that may overlap others."""

    entry: _Entry
    handle: object
    frame: FrameType | None
    """The generator or coroutine that it is in. It encloses other ranges only while that runs."""


_spans: contextvars.ContextVar[tuple[_Span, ...]] = contextvars.ContextVar("compat_nvtx_spans", default=())


class TimedEmitter(Emitter):
    __slots__ = ("_emits", "_name")

    def __init__(self, label: Label, events: Events) -> None:
        super().__init__(label, events)
        self._name, self._emits = label.shown_name, events is not SILENT

    @never_compiled
    def open(self, owner: object, pieces: Pieces | None = None) -> None:
        stack = thread.stack
        totals = (stack[-1][3] if stack else recorder.tree.root).children.get(self._name)
        if (
            totals is not None
            and recorder.recording
            and not (_cuda_flags[CUDA_STARTED] or _profiler_flags[PROFILING] or _spans.get())
        ):
            stack += ((owner, self, pieces, totals, perf_counter_ns(), recorder.compiling, None),)
        else:
            stack += (call_unseen(self._entry, owner, pieces),)
        if self._emits:
            try:
                self.push()
            except BaseException:  # Ctrl-C, as the call returned
                self.close(owner)
                raise

    @never_compiled
    def close(self, owner: object, pieces: Pieces | None = None) -> None:
        end = perf_counter_ns()
        stack, thread_id = thread.stack_and_id
        entry = stack[-1] if stack else _NO_ENTRY
        top, _, own_pieces, totals, start, compiling, details = entry
        if top is not owner:
            return call_unseen(close_buried, self, owner)
        del stack[-1]
        if self._emits:
            self.pop()
        if details is None and own_pieces is None and pieces is None and compiling == recorder.compiling:
            recent = totals.recent
            recent.append(end - start)
            recorder.trace.append((totals.path, start, end, thread_id, None))
            if len(recent) > totals.room:
                call_unseen(recorder.tree.make_room, totals)
        else:
            call_unseen(_record, entry, end, thread_id, own_pieces if pieces is None else pieces)

    @never_compiled
    def start(self, frame: FrameType | None = None) -> _Span:
        return call_unseen(self._start, frame)

    @never_compiled
    def end(self, started: _Span) -> None:
        call_unseen(_end, started, perf_counter_ns())
        self.events.end(started.handle)

    def _start(self, frame: FrameType | None) -> _Span:
        handle = self.events.start()
        span = _Span(self._entry(None, None), handle, frame)
        if frame is not None:
            _spans.set((*(each for each in _spans.get() if each.frame), span))
        return span

    def _entry(self, owner: object, pieces: Pieces | None) -> _Entry:
        parent = _innermost()
        totals = parent.children.get(self._name) or recorder.tree.child(parent, self._name)
        details = _Details(recorder.recording)
        if _profiler_flags[PROFILING]:
            details.profiler = open_profiler_range(self._name)
        if details.recording and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            details.on_device, details.device = True, recorder.device.start()
        return owner, self, pieces, totals, perf_counter_ns(), recorder.compiling, details


def _innermost() -> Totals:
    candidates = thread.stack[-1:]
    # A suspended frame has no caller.
    candidates += [span.entry for span in _spans.get() if span.frame and span.frame.f_back]
    totals: Totals = max(candidates, key=lambda entry: entry[4])[3] if candidates else recorder.tree.root
    return totals


def _record(entry: _Entry, end: int, thread_id: int | None, pieces: Pieces | None) -> None:
    totals, start, compiling, details = entry[3:]
    details = details or _Details(recording=True)
    compiling = recorder.compiling - compiling

    def count(on_device: int | None) -> None:
        duration = end - start if on_device is None else on_device
        recorder.tree.add(totals, duration, compiling, pieces, on_device=on_device is not None)
        recorder.trace.append((totals.path, start, end, thread_id, on_device))

    if details.on_device:
        recorder.device.stop(details.device, count)
    elif details.recording:
        count(None)
    else:
        recorder.tree.mark_warm(totals)
    if details.profiler is not None:
        close_profiler_range(details.profiler)


def _end(span: _Span, end: int) -> None:
    if span.frame:
        span.frame = None
        _spans.set(tuple(each for each in _spans.get() if each.frame))
    _record(span.entry, end, None, None)


def _after_fork() -> None:
    recorder.start_afresh()
    forget_all()
    _spans.set(())


recorder.limit_to(SETTINGS.steps)
watch_compilations(recorder.add_compile_time)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
