"""Record a thread and its backward passes with torch's profiler, marking their ranges and source lines."""

import atexit
import contextlib
import gc
import itertools
import os
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from typing import Any, cast

from ....compiler.dynamo import compile_time
from ....internals import autograd, autograd_graph, kineto, profiler
from ....internals.cuda import has_started
from ....internals.fallbacks import warning_on_failure
from ....internals.flags import is_symbolic
from ....internals.patches import around
from ....internals.places import without_collections
from ....internals.skip_dynamo import call_without_dynamo, without_dynamo
from ....listeners.device.captures import any_capture
from ....listeners.nvtx.events import tool
from ....listeners.open_ranges.calls import current
from ....util import signals
from ...ops import cpu_allocator, op_recorder
from ...ops.census import Census
from ...ops.ledger import CostLedger
from ...ops.levels import Levels
from ...ops.marks import Freed, Launched, Mark, OpaqueRegion, Opened, Paused
from ...ops.op_events import busy_times
from ...ops.reader import EdgePassed, Reader
from ..device_clock import SECONDS_AT_EXIT
from ..line_texts import LineTexts
from ..session import Session, sessions
from ..step_log import Profile
from .collected import ProfileResult
from .line_tracer import LineTracer

MAX_EVENTS = 1_000_000
"""An event is a line, a call or an operator that Python runs outside torch, or one end of a range."""
EVENTS_IN_A_PART, MAX_EVENTS_IN_A_PART = 5_000, 100_000
"""The profiler needs about 8 kB per event, so it is periodically stopped between two ops and read."""
TAKEN = "Costs were not measured while another profiler ran, since torch can run only one."
_OTHER_THREADS = "Only one thread was measured, and ranges also ran on others."
_LOST_LINES = "Some kernels lack a line: their code is from a compile cache, and that line has since changed."
_INTERRUPTED = "Costs were dropped, since a debugger, an error or another thread interrupted them."
_STUCK = "The last measurement was dropped: the device had not finished its work, and may be stuck."
_SLOWED = "CUPTI stays attached after a measurement, and may have slowed the later steps by up to a fifth."
_UNFINISHED = (
    "Some kernels have no time: they were only captured into a CUDA graph, or were still running on another"
    " stream when the measurement ended."
)
_FORKED = "Measuring stopped where the process forked, as for a loader's workers."


def begin(session: Session, limit: int = MAX_EVENTS) -> "Recording | str":
    """Start recording this thread and return the recording, or return a message that says why it cannot."""
    _on_its_thread(Recording.end_if_left_behind)
    if not sessions.profiler_lock.acquire(blocking=False):
        return "Costs were already being measured."
    try:
        return _obstacle(session) or Recording(session, limit)
    finally:
        if sessions.recording is None:
            sessions.profiler_lock.release()


def _obstacle(session: Session) -> str | None:
    is_compiling = compile_time.is_compiling(threading.get_ident()) or is_symbolic()
    if is_compiling or autograd.is_in_a_backward_pass() or any_capture():
        return "Measuring cannot begin inside a backward pass, a compilation or a CUDA graph's capture."
    if not op_recorder.knows_other_profilers():
        with session.disturbances.pausing():
            op_recorder.find_other_profilers()
    return TAKEN if op_recorder.is_taken() else None


class Recording:
    """One period in which a thread and its backward passes run under torch's profiler.

    ``Block`` and ``Schedule`` start and end it, and ``RangeMarker`` and ``LineTracer`` insert marks among the
    ops. After ``end``, it stops the profiler as soon as no op is running, and adds its result to the
    session's costs.
    """

    def __init__(self, session: Session, limit: int) -> None:
        self.session, self._costs = session, session.keep_costs()
        self.thread, self.is_marking, self.has_compiled = threading.get_ident(), True, False
        self.is_scheduled, self.profile = False, Profile()
        session.disturbances.profile = self.profile
        self.block: weakref.ref[object] | None = None
        """This is the ``timing.costs()`` block that will end the recording, if there is one."""
        self._limit, self._marks, self._notes = limit, dict[int, Mark](), dict[str, None]()
        self._mark_numbers = itertools.count()
        self._events = self._events_in_part = 0
        self._uses_cupti = has_started() and not tool.attached  # Nsight has the device's tracer
        self._is_paused = self._hides_ops = self._is_cut_short = self._has_launches = False
        self._failure: str | None = None
        self._limit_reached: int | None = None
        self._step = session.step_if_marked
        self._busy = Counter[int | None]()
        self._inputs: dict[str, tuple[int, ...]] = {}
        self._reader, self._line_tracer = Reader(has_allocations=True), LineTracer(self)
        self._line_tracers = {self.thread: self._line_tracer}
        try:
            with self.session.disturbances.pausing(), op_recorder.unobserved():
                self._levels = self._levels_now()
                self._ledger = CostLedger(self._levels, autograd_graph.next_number())
                op_recorder.start(on_cuda=self._uses_cupti)
            sessions.set_recording(self)
            session.disturbances.begin_measuring()
            if hasattr(os, "fork"):
                _before_fork.install()
            self._line_tracer.begin()
        except BaseException:
            sessions.set_recording(None)
            session.disturbances.end_measuring()
            self._line_tracer.end()
            self._clean_up()
            raise

    def _levels_now(self) -> Levels:
        """Count the existing tensors, or only those of models and optimizers if allocators know the total."""
        run_memory = self._costs.run_memory if cpu_allocator.level() is not None else None
        if run_memory is None and gc.isenabled():
            gc.collect()  # or the figures would depend on when Python last did
        census, self._watchers = Census(run_memory.known_owners() if run_memory else None), list[object]()
        for storage, kind in census.owned:
            number = self._number_of(Freed(str(storage.device), storage.nbytes(), kind))
            self._watchers.append(weakref.ref(storage, op_recorder.marking_callback(number)))
        if run_memory is not None:
            run_memory.borrowed = census.borrowed
        return Levels(census.sizes, uncounted_on_cpu=census.borrowed if run_memory else None)

    def _number_of(self, mark: Mark) -> int:
        self._marks[number := next(self._mark_numbers)] = mark
        return number

    def runs_here(self) -> bool:
        """Return whether this is the recorded thread, or an autograd thread running its backward pass."""
        if threading.get_ident() == self.thread:
            return True
        return autograd.is_in_a_backward_pass() and kineto.is_running()

    def _line_tracer_here(self) -> LineTracer:
        thread = threading.get_ident()
        if thread not in self._line_tracers:
            self._line_tracers[thread] = LineTracer(self, parent=self._line_tracer)
            self._line_tracers[thread].begin()
        return self._line_tracers[thread]

    @without_dynamo
    def follow_autograds_thread(self, *_: object) -> None:
        """Trace this thread too. This is a pre-hook for autograd nodes, which run on a per-device thread."""
        with warning_on_failure("costs", op_recorder.LOSS):
            if self.is_marking and self.runs_here():
                self._line_tracer_here()

    def note_input(self, name: str) -> None:
        if (pattern := self.session.shapes.patterns.get(name)) is not None:
            self._inputs.setdefault(name, pattern.latest or ())

    def note_overhead(self, began: float) -> None:
        """Count the time since ``began`` as profiler overhead, except for pauses, which count already."""
        began = max(began, self.session.disturbances.paused_until)
        current.thread.overhead += int(max(perf_counter_ns() - began, 0))

    def count(self, events: int) -> None:
        self._events += events
        self._events_in_part += events
        if self._events > self._limit:
            self._end_at_limit(self._limit)
        elif self._events_in_part > MAX_EVENTS_IN_A_PART:
            self._end_at_limit(MAX_EVENTS_IN_A_PART)

    def _end_at_limit(self, limit: int) -> None:
        if self.is_marking:
            self._is_cut_short, self._limit_reached = True, limit
            self._end_marks(None)

    def hold(self, mark: Mark) -> Any:
        """Open a mark and return it for the caller to ``__exit__``, or return None if paused or ended."""
        self.count(1)
        return self._begin_mark(mark) if self.is_marking and not self._is_paused else None

    def _begin_mark(self, mark: Mark) -> Any:
        number = self._number_of(mark)
        if self._hides_ops:
            kineto.set_paused(False)
        opened = op_recorder.open_mark(number, is_held=isinstance(mark, Launched | OpaqueRegion))
        if self._hides_ops:
            kineto.set_paused(True)
        return opened

    def mark(self, mark: Mark) -> None:
        if not self.runs_here():
            if type(mark) is Opened:
                self._notes[_OTHER_THREADS] = None
        elif (held := self.hold(mark)) is not None:
            held.__exit__(None, None, None)

    def read_part_if_due(self) -> None:
        """Read and restart the profiler if enough events have built up, so that memory stays bounded."""
        if self._events_in_part < EVENTS_IN_A_PART or self._hides_ops or not self._can_stop():
            return
        self._events_in_part = 0
        self.mark(Paused(True))
        # While the profiler is stopped, nothing would notice the tensors that a collection frees.
        with self.session.disturbances.pausing(), without_collections():
            if self._read_part():
                op_recorder.start(on_cuda=self._uses_cupti)
        self.session.disturbances.begin_measuring()
        self.mark(Paused(False))

    def _read_part(self) -> bool:
        """Stop the profiler and add its events to the ledger. Return False if the device is stuck."""
        if not self.session.device.wait_for_current_streams():
            self._failure = _STUCK
            self._end_marks(None)
            return False
        results = op_recorder.stop()
        with op_recorder.unobserved():
            for event in (event for item in results.roots() for event in self._reader.events(item)):
                if not isinstance(event, EdgePassed):
                    self._ledger.take(event)
                elif not event.edge.is_end:
                    mark = self._marks[cast(int, event.edge.of)]
                    self._ledger.at_mark(mark, event.edge.start, is_in_a_kernel=event.is_in_a_kernel)
                elif not event.is_in_a_kernel:
                    self._ledger.at_end_of_mark(event.edge.start)
        self._has_launches |= bool(results.launches)
        self._busy.update(busy_times(results.launches))
        if not all(launch.kernels for launch in results.launches):
            self._notes[_UNFINISHED] = None
        return True

    def hide_ops(self, are_hidden: bool) -> None:
        """Stop or resume recording ops. Marks and allocations are recorded either way."""
        self._hides_ops = are_hidden
        kineto.set_paused(are_hidden or not self.is_marking)

    def set_paused(self, is_paused: bool) -> None:
        """Pause or resume around a compilation, since the ops that a compiler runs are not the model's."""
        if self.is_marking and is_paused != self._is_paused:
            tracer = self._line_tracer_here()
            if is_paused and tracer.is_replaced:
                self._failure = _INTERRUPTED
            self.has_compiled, self._is_paused = True, False
            kineto.set_paused(False)
            self.mark(Paused(is_paused))
            kineto.set_paused(is_paused or self._hides_ops or not self.is_marking)
            self._is_paused = is_paused
            tracer.set_paused(is_paused)

    def end(self, cut_short_by: str | None = None, *, at_once: bool = False) -> None:
        if sessions.recording is self and threading.get_ident() != self.thread:
            self._failure, self.is_marking = _INTERRUPTED, False  # its own thread stops it, at its next line
        elif sessions.recording is self:
            self.set_paused(False)
            if self._line_tracer.is_replaced:
                self._failure = _INTERRUPTED
            self._end_marks(cut_short_by)
            if at_once or self._failure:
                self._stop()
            else:
                self.stop_if_safe()

    def end_if_left_behind(self) -> None:
        """End the recording if an exception from a signal handler skipped its end or removed its tracer."""
        has_lost_its_block = self.block is not None and self.block() is None
        if (
            has_lost_its_block
            or not self.is_marking
            or (self._line_tracer.is_replaced and not self._is_paused)
        ):
            self.end()

    def _end_marks(self, cut_short_by: str | None) -> None:
        if self.is_marking:
            self.is_marking = False
            self.session.disturbances.end_measuring()
            self._begin_mark(Paused(True)).__exit__(None, None, None)
            kineto.set_paused(True)
            if cut_short_by:
                self._is_cut_short, self._notes[cut_short_by] = True, None

    def spoil(self) -> None:
        """Stop marking after an error, and have the results discarded."""
        self._failure = _INTERRUPTED
        self._end_marks(None)

    def _can_stop(self) -> bool:
        if threading.get_ident() != self.thread:
            return False
        return not (self._line_tracer.has_open_events or autograd.is_in_a_backward_pass() or any_capture())

    def stop_if_safe(self) -> None:
        if sessions.recording is self and self._can_stop():
            self._stop()

    def _stop(self) -> None:
        sessions.set_recording(None)
        self._watchers = []
        try:
            self._line_tracer.end()
            with self.session.disturbances.pausing(), warning_on_failure("costs", op_recorder.LOSS):
                if self._failure is None and self._read_part():
                    self._costs.add(self._result())
                else:
                    self._costs.note(str(self._failure))
        finally:
            try:
                self._clean_up()
            except BaseException:  # such as Ctrl-C, which must not leave the profiler running
                self._clean_up()
                raise
            finally:
                sessions.profiler_lock.release()

    def _clean_up(self) -> None:
        op_recorder.discard()
        _before_fork.undo()
        self._marks.clear()

    def _why_no_cupti(self) -> str:
        if tool.attached:
            return "Nsight holds CUPTI, which serves one profiler at a time"
        if not self._uses_cupti:
            return "CUDA started only during the measurement"
        return (
            "CUPTI has refused to record them. Another profiler, such as DCGM, may hold it, or the driver may"
            " not allow it; with KINETO_LOG_LEVEL=2, torch prints its error"
        )

    def _result(self) -> ProfileResult:
        notes = list(self._notes)
        if self._line_tracer.has_lost_lines:
            notes.append(_LOST_LINES)
        if "cuda" in self._ledger.devices:
            notes.append(
                _SLOWED if self._has_launches else f"Kernel times are missing: {self._why_no_cupti()}."
            )
        return ProfileResult(
            ledger=self._ledger,
            levels=self._levels,
            texts=LineTexts(self._line_tracer.codes),
            notes=notes,
            has_compiled=self.has_compiled,
            is_scheduled=self.is_scheduled,
            profile=self.profile,
            is_cut_short=self._is_cut_short,
            limit_reached=self._limit_reached,
            step=self._step,
            inputs=self._inputs,
            busy_ms=None if _UNFINISHED in notes else max(self._busy.values(), default=0) / 1e6 or None,
        )


def _on_its_thread(action: Callable[[Recording], object]) -> None:
    if (recording := sessions.recording) and recording.thread == threading.get_ident():
        call_without_dynamo(action, recording)


def _pause_for_the_compiler(begins: bool) -> None:
    if (recording := sessions.recording) and recording.runs_here():
        call_without_dynamo(recording.set_paused, begins)


@contextlib.contextmanager
def _following_autograds_threads(start: autograd.PassStart) -> Iterator[None]:
    """Hook the nodes of a backward pass, so that the device threads that run them are traced too.

    The pass is left on those threads, since cuBLAS, cuDNN and cudagraph trees keep per-thread state.
    """
    with contextlib.ExitStack() as hooks:
        recording = sessions.recording
        is_real = not (is_symbolic() or autograd_graph.is_compiled_by_autograd())
        if is_real and recording and recording.is_marking and recording.runs_here():
            with warning_on_failure(
                "costs", "a GPU's backward pass will lack its lines and compiled kernels"
            ):
                if not autograd_graph.stays_on_the_cpu(start.outputs):
                    for _, node in autograd_graph.execution_order(start.outputs, (), start.accumulates):
                        hooks.enter_context(node.register_prehook(recording.follow_autograds_thread))
        yield


def _end_before_fork(*_: object) -> None:
    """End the recording, or a forked child such as a DataLoader worker would record until it exits."""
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
autograd.wrap_each_pass(_following_autograds_threads)
compile_time.watchers.append(_pause_for_the_compiler)
profiler.giving_way.append(lambda: _on_its_thread(lambda each: each.end(TAKEN, at_once=True)))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_end_before_fork)  # for forks from C, where Ctrl-C can be lost
