"""One stretch of one thread under torch's profiler, with marks for its ranges and its lines."""

import atexit
import contextlib
import functools
import os
import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import starmap
from time import perf_counter_ns
from typing import Any, ClassVar

import torch

from ... import signals
from ...compiler.dynamo import compile_time
from ...internals import autograd, op_recorder, profiler
from ...internals.autograd_graph import next_number
from ...internals.cuda import has_started
from ...internals.fallbacks import or_give_up
from ...internals.flags import is_capturing_cuda_graph, is_symbolic
from ...internals.op_events import Allocated, Event
from ...internals.patches import around
from ...internals.unseen import call_unseen
from ...listeners.device.clock import SECONDS_AT_EXIT
from ...listeners.nvtx.events import tool
from ...listeners.open_ranges.audience import Listener
from ...listeners.open_ranges.calls import Call, open_calls
from ...listeners.open_ranges.runs import Run
from ..session import Session, sessions
from ..totals.sums import Totals
from .collected import Coverage
from .following import Follower
from .held import Levels, watch_older_tensors
from .ledger import Ledger
from .marks import Closed, Freed, Mark, Opened, Paused

MAX_EVENTS = 100_000
"""An event is a line, a call or an operator that Python runs outside torch, or one end of a range."""
TAKEN = "Costs were not measured while another profiler ran, since torch can run only one."
_OTHER_THREADS = "Only one thread was measured, and ranges also ran on others."
_LOST_LINES = "Some kernels lack a line: their code is from a compile cache, and that line has since changed."
_INTERRUPTED = "Costs were dropped, since a debugger, an error or another thread interrupted them."
_STUCK = "The last measurement was dropped: the device had not finished its work, and may be stuck."
_FORKED = "Measuring stopped where the process forked, as for a loader's workers."


_in_use = threading.Lock()
"""It is held from before the profiler starts until that has stopped."""


def begin(session: Session, limit: int = MAX_EVENTS) -> "Recording | str":
    """A recording of this thread, or else the reason why none can begin here and now."""
    _on_its_thread(Recording.end_if_left_behind)
    if not _in_use.acquire(blocking=False):
        return "Costs were already being measured."
    try:
        return _obstacle() or Recording(session, limit)
    finally:
        if Recording.current is None:
            _in_use.release()


def _obstacle() -> str | None:
    is_compiling = compile_time.is_compiling(threading.get_ident()) or is_symbolic()
    if is_compiling or autograd.is_in_a_backward_pass() or is_capturing_cuda_graph():
        return "Measuring cannot begin inside a backward pass, a compilation or a CUDA graph's capture."
    return TAKEN if op_recorder.is_taken() else None


class Recording:
    """Once it has ended, it stops the profiler as soon as no event is open, and hands its costs in."""

    current: ClassVar["Recording | None"] = None

    def __init__(self, session: Session, limit: int) -> None:
        self.session, self._costs = session, session.keep_costs()
        self.thread, self.is_marking, self.has_compiled = threading.get_ident(), True, False
        self.is_a_step = False
        """Whether it has turned out to be one whole step."""
        self._limit, self._marks, self._notes = limit, list[Mark](), dict[str, None]()
        self._events = 0
        self._is_paused = self._hides_ops = self._is_cut_short = self._is_spoiled = False
        self._first_node, self._follower = next_number(), Follower(self)
        try:
            with self._taken_out_of_times(), op_recorder.unobserved():
                self._before, self._watchers = watch_older_tensors(self._callback_when_freed)
                op_recorder.start(
                    on_cuda=has_started() and not tool.attached
                )  # Nsight has the device's tracer
            Recording.current = self
            session.disturbances.begin_measuring()
            if hasattr(os, "fork"):
                _before_fork.install()
            self._follower.begin()
        except BaseException:
            Recording.current = None
            session.disturbances.end_measuring()
            self._follower.end()
            op_recorder.discard()
            raise

    def _callback_when_freed(self, size: int) -> Callable[[object], object]:
        self._marks.append(Freed(size))
        return op_recorder.marking_callback(len(self._marks) - 1)

    def count(self, events: int) -> None:
        self._events += events
        if self._events > self._limit:
            self._end_marks(
                f"Measuring stopped at its limit of {self._limit:,} events (lines, calls and operators of"
                " Python), so the ranges that were open then, or came later, have no costs."
            )

    def hold(self, mark: Mark) -> Any:
        """Begin a mark, which the caller ends unless it is None."""
        self.count(1)
        return self._begin_mark(mark) if self.is_marking and not self._is_paused else None

    def _begin_mark(self, mark: Mark) -> Any:
        self._marks.append(mark)
        if not self._hides_ops:
            return op_recorder.open_mark(len(self._marks) - 1)
        op_recorder.set_paused(False)
        opened = op_recorder.open_mark(len(self._marks) - 1)
        op_recorder.set_paused(True)
        return opened

    def mark(self, mark: Mark) -> None:
        if threading.get_ident() != self.thread:
            if type(mark) is Opened:
                self._notes[_OTHER_THREADS] = None
        elif (held := self.hold(mark)) is not None:
            held.__exit__(None, None, None)

    def hide_ops(self, are_hidden: bool) -> None:
        """Marks and allocations are still recorded meanwhile."""
        self._hides_ops = are_hidden
        op_recorder.set_paused(are_hidden or not self.is_marking)

    def set_paused(self, is_paused: bool) -> None:
        """What a compiler runs is no work of the model's."""
        if self.is_marking and is_paused != self._is_paused:
            self._is_spoiled |= is_paused and self._follower.is_replaced
            self.has_compiled, self._is_paused = True, False
            op_recorder.set_paused(False)
            self.mark(Paused(is_paused))
            op_recorder.set_paused(is_paused or self._hides_ops or not self.is_marking)
            self._is_paused = is_paused
            self._follower.set_paused(is_paused)

    def end(self, cut_short_by: str | None = None, *, at_once: bool = False) -> None:
        if Recording.current is self and threading.get_ident() != self.thread:
            self._is_spoiled, self.is_marking = True, False  # its own thread stops it, at its next line
        elif Recording.current is self:
            self.set_paused(False)
            self._is_spoiled |= self._follower.is_replaced
            self._end_marks(cut_short_by)
            if at_once or self._is_spoiled:
                self._stop()
            else:
                self.stop_if_safe()

    def end_if_left_behind(self) -> None:
        """An exception from a signal's handler has kept it from ending, or from following lines."""
        if not self.is_marking or (self._follower.is_replaced and not self._is_paused):
            self.end()

    def _end_marks(self, cut_short_by: str | None) -> None:
        if self.is_marking:
            self.is_marking = False
            self.session.disturbances.end_measuring()
            self._begin_mark(Paused(True)).__exit__(None, None, None)
            op_recorder.set_paused(True)
            if cut_short_by:
                self._is_cut_short, self._notes[cut_short_by] = True, None

    def spoil(self) -> None:
        self._is_spoiled = True
        self._end_marks(None)

    def stop_if_safe(self) -> None:
        is_unsafe = self._follower.has_open_events or autograd.is_in_a_backward_pass()
        if Recording.current is self and not (is_unsafe or is_capturing_cuda_graph()):
            self._stop()

    def _stop(self) -> None:
        Recording.current, self._watchers = None, []
        try:
            self._follower.end()
            with self._taken_out_of_times(), or_give_up("costs", op_recorder.LOSS):
                if self._is_spoiled:
                    self._costs.note(_INTERRUPTED)
                elif not self.session.device.wait_until_idle():
                    self._costs.note(_STUCK)
                else:
                    self._hand_in(op_recorder.stop())
        finally:
            op_recorder.discard()
            _before_fork.undo()
            _in_use.release()
            self._marks.clear()

    def _hand_in(self, events: Sequence[Event]) -> None:
        devices = (each.device for each in events if type(each) is Allocated and each.device != "cpu")
        ledger = Ledger(self._marks, Levels(next(devices, "cpu"), self._before), self._first_node)
        with op_recorder.unobserved():
            ledger.read(events)
        notes = list(self._notes)
        if self._follower.has_lost_lines:
            notes.append(_LOST_LINES)
        calls = ledger.by_path(is_cut_short=self._is_cut_short)
        outside = None if self._is_cut_short else ledger.outside
        self._costs.add(calls, outside, ledger.levels, notes, Coverage(self.has_compiled, self.is_a_step))

    @contextlib.contextmanager
    def _taken_out_of_times(self) -> Iterator[None]:
        began = perf_counter_ns()
        self.session.disturbances.begin_measuring()
        try:
            yield
        finally:
            self.session.disturbances.end_measuring()
            for call in open_calls():
                call.pauses += ((began, perf_counter_ns()),)


def totals_of(call: Call) -> Totals:
    """Those of a call that is about to open."""
    tree = sessions.current.tree
    return tree.child(tree.innermost(), call.emitter.title)


def totals_of_run(run: Run) -> list[Totals]:
    """Those of each range of a run that is about to begin."""
    session = sessions.current
    return session.stamps.layout(run.script, session.tree.innermost()).totals


def call_of(run: Run, number: int) -> Hashable:
    """What the pieces of one of the run's ranges have in common, also with those in other runs."""
    if run.frame is None:
        return run.order, number
    return run.frame.pieces(run.script.outline.instances[number], run.backward_pass)


class RangeMarker(Listener):
    """Puts the ends of ranges into the current recording. Spans overlap, so no kernel is surely theirs."""

    def is_listening(self, is_timed: bool) -> bool:
        return is_timed

    def open(self, call: Call) -> None:
        if (recording := Recording.current) and recording.is_marking and not call.is_span:
            totals = totals_of(call)
            recording.mark(
                Opened(call.order, totals.path, totals.awaits_first_call and not totals.calls_begun)
            )

    def close(self, call: Call) -> None:
        if recording := Recording.current:
            recording.mark(Closed(call.order, call.pieces or call.order))

    def follow(self, run: Run) -> Iterator[object] | None:
        if (recording := Recording.current) is None or not recording.is_marking or is_symbolic():
            return None
        totals = totals_of_run(run)
        are_first, opened = [not each.is_past_its_first_call() for each in totals], list[int]()

        def move(closing: Sequence[int], opening: Sequence[int]) -> None:
            for _ in closing[: len(opened)]:
                recording.mark(Closed((run.order, number := opened.pop()), call_of(run, number)))
            for number in opening:
                opened.append(number)
                recording.mark(Opened((run.order, number), totals[number].path, are_first[number]))

        run.at_end.append(lambda: move(opened.copy(), ()))
        return starmap(functools.partial(call_unseen, move), run.script.outline.moves)


def _on_its_thread(action: Callable[[Recording], object]) -> None:
    if (recording := Recording.current) and recording.thread == threading.get_ident():
        call_unseen(action, recording)


@contextlib.contextmanager
def _in_the_recorded_thread(_: object) -> Iterator[None]:
    """A GPU's backward pass would run on one of autograd's threads, where no line is followed."""
    recording = Recording.current
    is_recorded = recording is not None and recording.thread == threading.get_ident()
    with torch.autograd.set_multithreading_enabled(False) if is_recorded else contextlib.nullcontext():
        yield


def _end_before_fork(*_: object) -> None:
    """A child, such as a loader's worker, would record until it ends."""
    _on_its_thread(lambda recording: recording.end(_FORKED, at_once=True))


def _end_at_exit(recording: Recording) -> None:
    with signals.postponed():
        recording.session.device.wait_at_most(SECONDS_AT_EXIT)
        recording.end(at_once=True)


_before_fork = around(
    "os:fork",
    purpose="stop measuring costs before a fork",
    cause="that takes a while, and Python drops what a signal's handler raises in a hook of a fork",
    stage="costs",
    loss="Ctrl-C may be lost while the process forks",
)(_end_before_fork)

atexit.register(_on_its_thread, _end_at_exit)
autograd.wrap_each_pass(_in_the_recorded_thread)
compile_time.watchers.append(lambda begins: _on_its_thread(lambda each: each.set_paused(begins)))
profiler.giving_way.append(lambda: _on_its_thread(lambda each: each.end(TAKEN, at_once=True)))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_before_fork)  # for the other ways to fork
