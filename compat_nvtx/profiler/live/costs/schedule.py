"""Which calls ``run --costs`` measures.

A range may be called only once, as a prefill often is, so its first call is measured: that is in no average
anyway. Its third call, or the third step, is then measured in its place. A recording runs to the end of the
step, or until one of its outermost ranges is called again, so that it holds the backward pass too.
Where inputs vary, a typical one is measured too, and each that is larger than all before it.
A job whose steps come to call more, or another model, has another step measured.
"""

import contextlib
import enum
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

from ....compiler.dynamo import compile_time
from ....internals import autograd
from ....internals.fallbacks import warning_on_failure
from ....internals.flags import is_capturing_cuda_graph, is_symbolic
from ....kinds import RangePath
from ....listeners.open_ranges.calls import Call, innermost
from ....listeners.open_ranges.registry import registry
from ....listeners.open_ranges.runs import Run
from ...ops.op_recorder import LOSS
from ..session import Session, sessions
from ..totals.sums import Totals
from .collected import TYPICAL
from .range_marks import RangeMarker, call_of, totals_of, totals_of_run
from .recording import MAX_EVENTS, TAKEN, Recording, begin
from .step_calls import StepCalls

MAX_RECORDINGS, MAX_TRIES = 24, 4
_CALLS_BEFORE_STEADY = 2
_LARGER = (1.03,) * 6 + (1.1,) * 4 + (1.25,) * 4 + (2,) * 4
"""By how much an input must exceed all measured ones, each time, to be measured for the peak of memory."""
_FOR_FIRST_CALLS = 20_000
"""A first call may be that of a range around the whole job, which must not take every step from the times."""


class _Purpose(enum.Enum):
    """What a recording is for, if not for the call of one range."""

    STEP = enum.auto()
    BACKWARD = enum.auto()
    """A backward pass that no recording has seen, in a job with no steps."""
    TYPICAL_SIZE = enum.auto()
    LARGEST_SIZE = enum.auto()


def _is_on_the_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


def _read_memory(read: Callable[[], None]) -> None:
    if _is_on_the_main_thread() and not (is_symbolic() or is_capturing_cuda_graph()):
        with warning_on_failure("costs", "the peak of memory will be that of the measured steps"):
            read()


class Schedule(RangeMarker):
    """It is idle in a forked child, which is mostly a loader's worker, and during ``profile``."""

    def __init__(self, session: Session) -> None:
        self._session, self._clock, self._costs = session, session.clock, session.keep_costs()
        self._recording: Recording | None = None
        self._begun_by: Hashable = None
        self._recorded: set[RangePath] = set()
        """The paths that the recording has met at the depth at which it began."""
        self._depth = 0
        self._shapes: set[RangePath] = set()
        self._calls, self._tries = Counter[RangePath](), Counter[RangePath | _Purpose]()
        self._step_calls = StepCalls()
        self._last_calls: dict[RangePath, Hashable] = {}
        self._memory = self._costs.follow_memory(session.disturbances)
        self._largest: dict[RangePath, int] = {}
        """For each model, its largest input that has been measured."""
        self._for_sizes = Counter[_Purpose]()
        self._is_in_a_step = self._lacks_backward = self._awaits_backward = False

    @property
    def _is_recording(self) -> bool:
        return self._recording is not None and self._recording.is_marking

    @property
    def _is_active(self) -> bool:
        return sessions.current.tree is self._session.tree

    def open(self, call: Call) -> None:
        if not self._is_active:
            return
        if innermost() is None:
            _read_memory(lambda: self._memory.before_range(self._clock.step))
        if not call.is_span:
            with warning_on_failure("costs", LOSS):
                self._meet({totals_of(call): call.pieces}, call.order)
        super().open(call)

    def close(self, call: Call) -> None:
        if not self._is_active:
            return
        super().close(call)
        if call.pieces is not None:
            self._last_calls[totals_of(call).path] = call.pieces
        self._leave(call.order)
        if innermost() is None:
            _read_memory(lambda: self._memory.after_range(self._clock.step, totals_of(call).path))

    def at_compilation(self, begins: bool) -> None:
        if sessions.recording is not None:
            return
        if begins:
            self._memory.on_cpu.pause()
        else:
            self._memory.on_cpu.resume()

    def follow(self, run: Run) -> Iterator[object] | None:
        if not self._is_active:
            return None
        run.at_end.append(lambda: self._leave(run.order))
        with warning_on_failure("costs", LOSS):
            totals = totals_of_run(run)
            outermost = (number for number, parent in enumerate(run.script.outline.parents) if parent is None)
            self._meet({totals[number]: call_of(run, number) for number in outermost}, run.order)
        return super().follow(run)

    def _meet(self, opening: Mapping[Totals, Hashable], order: int) -> None:
        """Some ranges are about to open. Those that go on with an earlier call begin and end nothing."""
        if not self._clock.is_in_chosen_steps or is_symbolic():
            return
        calls = {totals.path: call for totals, call in opening.items()}
        self._step_calls.note(calls.keys())
        self._shapes.update(totals.path for totals in opening if totals.title.kind.role == "shape")
        if autograd.is_in_a_backward_pass():
            is_missed = not (self._is_recording or self._clock.step or all(map(self._costs.has, calls)))
            self._lacks_backward |= is_missed and not self._tries[_Purpose.BACKWARD]
            return
        paths = [
            path for path, call in calls.items() if call is None or call is not self._last_calls.get(path)
        ]
        is_new = len(paths) == len(calls)
        self._last_calls.update(calls)
        is_called_again = is_new and not self._recorded.isdisjoint(paths)
        if is_called_again and not (self._is_in_a_step or self._awaits_backward):
            self.end()
        if is_new and not self._is_recording:
            self._begin_if_wanted(paths)
            self._begun_by, self._depth = order, min(map(len, paths), default=0)
        self._calls.update(paths)
        for path in paths:
            if self._is_recording and (sizes := self._session.shapes.sizes.get(path[-1])):
                self._largest[path] = max(self._largest.get(path, 0), sizes.latest)
        self._recorded.update(path for path in paths if self._is_recording and len(path) <= self._depth)

    def _begin_if_wanted(self, paths: Sequence[RangePath]) -> None:
        if self._lacks_backward and self._begin(_Purpose.BACKWARD, MAX_EVENTS):
            self._lacks_backward, self._awaits_backward = False, True
            return
        for path in paths:
            if (purpose := self._why_its_size_is_wanted(path)) is not None:
                self._for_sizes[purpose] += 1
                self._start(MAX_EVENTS)
                return
        for path in paths:
            if self._is_wanted(path):
                self._begin(path, MAX_EVENTS if self._calls[path] else _FOR_FIRST_CALLS)
                return

    def _why_its_size_is_wanted(self, path: RangePath) -> _Purpose | None:
        sizes = self._session.shapes.sizes.get(path[-1])
        if sizes is None or not sizes.vary or path not in self._largest:
            return None
        # Batches that come sorted by length must not have every step measured.
        so_far = self._for_sizes[_Purpose.LARGEST_SIZE]
        if so_far < len(_LARGER) and sizes.latest > self._largest[path] * _LARGER[so_far]:
            return _Purpose.LARGEST_SIZE
        is_due = sizes.calls > _CALLS_BEFORE_STEADY and self._for_sizes[_Purpose.TYPICAL_SIZE] < MAX_TRIES
        has_one = any(sizes.distance_of(size) < TYPICAL for size in self._costs.steady_sizes(path))
        if is_due and not has_one and sizes.distance_of(sizes.latest) < TYPICAL:
            return _Purpose.TYPICAL_SIZE
        return None

    def _is_wanted(self, path: RangePath) -> bool:
        if self._tries[path] >= MAX_TRIES:
            return False
        if self._evaluated_only_before_training(path):
            return True
        if self._costs.has(path, steady=True):
            return False
        if self._costs.has(path[:-1]) and path not in self._shapes:  # it is measured with its parent
            return False
        is_a_step_next = 0 < self._clock.step <= _CALLS_BEFORE_STEADY and not self._costs.has_a_steady_step
        return not self._calls[path] or (self._calls[path] >= _CALLS_BEFORE_STEADY and not is_a_step_next)

    def _evaluated_only_before_training(self, path: RangePath) -> bool:
        if not (self._costs.has_a_steady_step and self._costs.has_only_before_training(path)):
            return False
        return path[-1] in self._session.shapes.of_evaluations()

    def _begin(self, purpose: RangePath | _Purpose, limit: int) -> bool:
        if self._tries.total() >= MAX_RECORDINGS or not self._start(limit):
            return False
        self._tries[purpose] += 1
        return True

    def _start(self, limit: int) -> bool:
        if isinstance(found := begin(self._session, limit), str):
            if found == TAKEN:
                self._costs.note(found)
            return False
        self._recorded.clear()
        self._is_in_a_step = self._awaits_backward = False
        self._recording = found
        return True

    def _leave(self, order: int) -> None:
        """Another thread than the main one may end, or wait for ever, before it calls a range again."""
        if order == self._begun_by and not _is_on_the_main_thread():
            self.end()

    def end(self) -> None:
        if self._recording is not None and self._recording.thread == threading.get_ident():
            self._recording.end()

    def at_step(self) -> None:
        with warning_on_failure("costs", LOSS):
            if (recording := self._recording) and self._is_in_a_step and recording.is_marking:
                recording.is_a_step = True
            self.end()
            _read_memory(lambda: self._memory.before_step(self._clock.step))
            is_due = self._clock.step >= _CALLS_BEFORE_STEADY and self._clock.is_timing
            self._step_calls.end_step(self._session.shapes.models_replaced, was_measured=self._is_in_a_step)
            is_wanted = not self._costs.has_a_steady_step or self._step_calls.have_changed
            self._is_in_a_step = False
            if is_due and is_wanted and self._tries[_Purpose.STEP] < MAX_TRIES and _is_on_the_main_thread():
                self._is_in_a_step = self._begin(_Purpose.STEP, MAX_EVENTS)

    @contextlib.contextmanager
    def around_backward(self, _: object) -> Iterator[None]:
        try:
            yield
        finally:
            self._awaits_backward = False


def activate(given_peaks: Mapping[str, float]) -> None:
    session = sessions.of_the_process
    schedule, costs = Schedule(session), session.keep_costs()
    costs.give_peaks(given_peaks)
    costs.finish_with(schedule.end)
    registry.add(schedule)
    compile_time.watchers.append(schedule.at_compilation)
    session.clock.between_steps.append(schedule.at_step)
    autograd.wrap_each_pass(schedule.around_backward)
