"""Time a range around its NVTX events."""

import contextvars
import dataclasses
import os
import threading
from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch

from ..compiler.activate import after_import
from ..internals.frames import call_unseen, never_compiled
from ..internals.runtime_state import (
    CUDA_STARTED,
    PROFILING,
    close_profiler_range,
    cuda_flags,
    open_profiler_range,
    profiler_flags,
    watch_compilations,
)
from ..settings import Steps
from .device import Started
from .nvtx import SILENT, Events
from .recorder import Recorder
from .totals import Totals
from .tree import Pieces

recorder = Recorder()


@dataclasses.dataclass(slots=True)
class _Details:
    """What only some calls have. The plain call does without, for speed."""

    recording: bool
    pieces: Pieces | None
    on_device: bool = False
    device: Started | None = None
    profiler: object = None


_Open = tuple["Timed", Totals, int, int, _Details | None]
"""The range, its totals, its start, the recorder's compile time at the start, and the details."""


@dataclasses.dataclass(slots=True)
class Span:
    """A call that may overlap others."""

    opened: _Open
    handle: object
    frame: FrameType | None = None
    """The generator or coroutine that it is in. It encloses other ranges only while that runs."""


class _Thread(threading.local):
    @never_compiled
    def __init__(self) -> None:
        self.stack: list[_Open] = []
        self.stack_and_id = self.stack, threading.get_native_id()  # each attribute of a local is slow to get


_thread = _Thread()
_spans: contextvars.ContextVar[tuple[Span, ...]] = contextvars.ContextVar("compat_nvtx_spans", default=())


class Timed:
    """Takes the place of a label's ``Events``."""

    __slots__ = ("_events", "_nvtx_pop", "_nvtx_push", "mark", "name")

    def __init__(self, name: str, events: Events) -> None:
        self.name = name
        self.mark = events.mark
        self._events = events
        self._nvtx_push = None if events is SILENT else events.push
        self._nvtx_pop = None if events is SILENT else events.pop

    @never_compiled
    def push(self, pieces: Pieces | None = None) -> None:
        if nvtx_push := self._nvtx_push:
            nvtx_push()
        stack = _thread.stack
        totals = (stack[-1][1] if stack else recorder.tree.root).children.get(self.name)
        if (
            totals is not None
            and pieces is None
            and recorder.recording
            and not (cuda_flags[CUDA_STARTED] or profiler_flags[PROFILING] or _spans.get())
        ):
            stack.append((self, totals, perf_counter_ns(), recorder.compiling, None))
        else:
            stack.append(call_unseen(self._open, pieces))

    @never_compiled
    def pop(self) -> None:
        end = perf_counter_ns()
        stack, thread = _thread.stack_and_id
        if stack and stack[-1][0] is self:
            _, totals, start, compiling, details = opened = stack.pop()
            if details is None and compiling == recorder.compiling:
                recent = totals.recent
                recent.append(end - start)
                recorder.trace.append((totals.path, start, end, thread, None))
                if len(recent) > totals.room:
                    call_unseen(recorder.tree.make_room, totals)
            else:
                call_unseen(_close, opened, end, thread)
        else:
            call_unseen(self._pop_out_of_order, end)
        if nvtx_pop := self._nvtx_pop:
            nvtx_pop()

    def _pop_out_of_order(self, end: int) -> None:
        stack = _thread.stack
        for index in reversed(range(len(stack))):  # none, if it was opened before a fork
            if stack[index][0] is self:
                return _close(stack.pop(index), end, None)

    @never_compiled
    def start(self) -> Span:
        handle = self._events.start()
        return call_unseen(Span, call_unseen(self._open, None), handle)

    @never_compiled
    def end(self, span: Span) -> None:
        call_unseen(_close_span, span, perf_counter_ns())
        self._events.end(span.handle)

    def _open(self, pieces: Pieces | None) -> _Open:
        parent = _innermost()
        totals = parent.children.get(self.name) or recorder.tree.child(parent, self.name)
        details = _Details(recorder.recording, pieces)
        if profiler_flags[PROFILING]:
            details.profiler = open_profiler_range(self.name)
        if details.recording and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            details.on_device, details.device = True, recorder.device.start()
        return self, totals, perf_counter_ns(), recorder.compiling, details


def _innermost() -> Totals:
    candidates = _thread.stack[-1:]
    # A suspended frame has no caller.
    candidates += [span.opened for span in _spans.get() if span.frame and span.frame.f_back]
    return max(candidates, key=lambda opened: opened[2])[1] if candidates else recorder.tree.root


def _close(opened: _Open, end: int, thread: int | None) -> None:
    _, totals, start, compiling, details = opened
    details = details or _Details(recording=True, pieces=None)
    compiling = recorder.compiling - compiling

    def count(on_device: int | None) -> None:
        duration = end - start if on_device is None else on_device
        recorder.tree.add(totals, duration, compiling, details.pieces, on_device=on_device is not None)
        recorder.trace.append((totals.path, start, end, thread, on_device))

    if details.on_device:
        recorder.device.stop(details.device, count)
    elif details.recording:
        count(None)
    else:
        recorder.tree.mark_warm(totals)
    if details.profiler is not None:
        close_profiler_range(details.profiler)


def enclose(span: Any, frame: FrameType) -> None:
    """Make ``span`` the parent of the ranges that open while ``frame`` runs."""
    span.frame = frame
    _spans.set((*(each for each in _spans.get() if each.frame), span))


def _close_span(span: Span, end: int) -> None:
    if span.frame:
        span.frame = None
        _spans.set(tuple(each for each in _spans.get() if each.frame))
    _close(span.opened, end, None)


def _after_fork() -> None:
    recorder.start_afresh()
    _Thread.__init__(_thread)
    _spans.set(())


def activate(steps: Steps) -> None:
    recorder.limit_to(steps)
    after_import("torch._dynamo", lambda: watch_compilations(recorder.add_compile_time))
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
