"""What opens and closes the ranges of one label, for every listener."""

from time import perf_counter_ns
from types import FrameType
from typing import Any

import torch

from ..internals.autograd_graph import next_number
from ..internals.compilations import compilations
from ..internals.cuda_graphs import captures
from ..internals.flags import CUDA_STARTED, PROFILING, dispatch_modes, flags_of
from ..internals.frames import call_unseen, never_compiled
from ..internals.profiler import profiler_flags
from ..labels import Label
from . import entries, forward_log
from .nvtx import SILENT, Events
from .open_paths import Span, passes, spans
from .recorder import recorder
from .stack import close_buried, thread
from .tree import TIMED, Pieces

_cuda_flags = flags_of(torch.cuda, CUDA_STARTED)
_open_spans = spans.open.get
_NO_ENTRY: Any = (None,) * 8


class Emitter:
    """Holds no state for a call, so one serves every thread and every depth.

    An idle call and a plain timed one are spelled out here, for speed. All others go through ``entries``.
    """

    __slots__ = ("emits", "events", "is_profiled", "label", "name", "pop", "push")

    def __init__(self, label: Label, events: Events, *, is_profiled: bool = True) -> None:
        self.label, self.name, self.is_profiled = label, label.shown_name, is_profiled
        self.use(events)

    def use(self, events: Events) -> None:
        self.events, self.push, self.pop, self.emits = events, events.push, events.pop, events is not SILENT

    @never_compiled
    def open(self, owner: object, pieces: Pieces | None = None) -> None:
        """Open it on this thread, until ``close(owner)``. Entries that share ``pieces`` are one call."""
        stack = thread.stack
        if (
            profiler_flags[PROFILING]
            or captures
            or passes
            or (pieces is not None and pieces.setdefault(TIMED, recorder.on) != recorder.on)
        ):
            if len(passes) > 0 and call_unseen(entries.open_as_recomputed, self, owner, pieces):
                return
            stack += (call_unseen(entries.begin, owner, self, pieces),)
        elif not recorder.on:
            stack += (
                (owner, self, pieces, None, spans.latest, 0, None, next_number() if self.emits else None),
            )
        elif (
            (parent := stack[-1][3] if stack else recorder.tree.root)
            and (totals := parent.children.get(self.name))
            and recorder.in_steps
            and not (_cuda_flags[CUDA_STARTED] or _open_spans() or dispatch_modes())
        ):
            stack += (
                (owner, self, pieces, totals, perf_counter_ns(), compilations.total, None, next_number()),
            )
        else:
            stack += (call_unseen(entries.begin, owner, self, pieces),)
        if self.emits:
            push = self.push  # Python is slower at `self.push()` where that is no method
            try:
                push()
            except BaseException:  # Ctrl-C, as the call returned
                self.close(owner)
                raise

    @never_compiled
    def close(self, owner: object, pieces: Pieces | None = None) -> None:
        """With ``pieces``, the call will go on in a later entry."""
        stack, thread_id = thread.stack_and_id
        top, emitter, own_pieces, totals, start, compiling, details, number = entry = (
            stack[-1] if stack else _NO_ENTRY
        )
        if top is not owner:
            return call_unseen(close_buried, self, owner)
        del stack[-1]
        if self.emits:
            pop = self.pop
            pop()
        if number is not None and number != next_number():
            call_unseen(
                forward_log.note, number, next_number(), emitter, own_pieces if pieces is None else pieces
            )
        if pieces is not None:
            pieces.setdefault(TIMED, totals is not None)
        if details is None and totals is None:
            return
        end = perf_counter_ns()
        if details is None and own_pieces is pieces is None and compiling == compilations.total:
            recent = totals.recent
            recent.append(end - start)
            recorder.timeline.calls.append((self.name, start, end, thread_id, None))
            if len(recent) > totals.room:
                call_unseen(recorder.tree.make_room, totals)
        else:
            call_unseen(entries.end, entry, end, thread_id, own_pieces if pieces is None else pieces)

    @never_compiled
    def start(self, frame: FrameType | None = None) -> Span:
        """Start a range that may overlap others. ``frame`` is the generator or coroutine that it is in."""
        return call_unseen(entries.begin_span, self, frame)

    @never_compiled
    def end(self, span: Span) -> None:
        call_unseen(entries.end_span, span)
