"""Decide which calls ``run --costs`` profiles. The schedule does not depend on the models' inputs.

It profiles the first call of each outermost range, which may be its only one and is excluded from the
averages anyway. Then it profiles a few steps at growing intervals. A range that runs in none of those steps
follows the same schedule, counted in its own calls. This catches a growing KV cache, rarely used experts and
work that starts late, without a special rule for any of them.
"""

import bisect
import contextlib
import threading
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence

import torch

from ....internals import autograd
from ....internals.cuda import has_started
from ....internals.fallbacks import warning_on_failure
from ....internals.flags import is_capturing_cuda_graph, is_symbolic
from ....kinds import RangePath
from ....listeners.open_ranges.calls import Call, innermost
from ....listeners.open_ranges.registry import registry
from ....listeners.open_ranges.runs import Run
from ...ops import op_recorder
from ..session import Session, sessions
from ..totals.sums import Totals
from .model_inputs import ModelInputs
from .range_marks import RangeMarker, call_of, totals_of, totals_of_run
from .recording import MAX_EVENTS, TAKEN, Recording, begin
from .run_memory import RunMemory

PROFILED = (2, 9, 37, 149, 597, 2389)
"""These are the numbers of the steps, or of a range's calls, that are profiled."""
MAX_RECORDINGS, MAX_TRIES = 32, 4
_FOR_FIRST_CALLS = 20_000
"""This event limit is low, since a first call may span the whole job and would leave no step to average."""


def _is_on_the_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class Schedule(RangeMarker):
    """The listener that starts and ends the recordings of ``run --costs``.

    A recording runs to the end of the step, or until one of its outermost ranges is called again, so that
    it holds the backward pass too. The schedule is idle in a forked child, and during ``profile``.
    """

    def __init__(self, session: Session) -> None:
        self._session, self._clock, self._costs = session, session.clock, session.keep_costs()
        self._memory = RunMemory(session)
        self._costs.run_memory = self._memory
        self._recording: Recording | None = None
        self._begun_by: Hashable = None
        self._recorded: set[RangePath] = set()
        """These are the paths that have opened during the recording, no deeper than where it began."""
        self._depth = self._recordings = 0
        self._covered: set[Totals] = set()
        """These ranges have costs, so the ranges inside them need no recordings of their own."""
        self._calls, self._tries = Counter[RangePath](), Counter[RangePath | None]()
        self._done: dict[RangePath | None, int] = {}
        """This counts the finished entries of ``PROFILED`` for each path, and under None for the steps."""
        self._last_calls: dict[RangePath, Hashable] = {}
        self._is_in_a_step = self._lacks_backward = self._awaits_backward = self._has_tried_backward = False

    @property
    def _is_recording(self) -> bool:
        return self._recording is not None and self._recording.is_marking

    def open(self, call: Call) -> None:
        outer = innermost()
        is_covered = outer is not None and outer.totals in self._covered
        if is_covered and sessions.recording is None and call.emitter.title.kind.role != "shape":
            return
        if sessions.current.tree is not self._session.tree:
            return
        if (
            outer is None and has_started()
        ):  # a GPU's allocator has a peak, which may be from before the range
            self._read_memory(())
        if not call.is_span:
            self._meet({totals_of(call): call.pieces}, call.order)
        super().open(call)

    def close(self, call: Call) -> None:
        outer = innermost()
        if sessions.recording is None and outer is not None and outer.totals in self._covered:
            return
        if sessions.current.tree is not self._session.tree:
            return
        super().close(call)
        if call.pieces is not None:
            self._last_calls[totals_of(call).path] = call.pieces
        self._leave(call.order)
        if outer is None and call.totals is not None:
            self._read_memory(call.totals.path)

    def follow(self, run: Run) -> Iterator[object] | None:
        if sessions.current.tree is not self._session.tree:
            return None
        run.at_end.append(lambda: self._leave(run.order))
        with warning_on_failure("costs", op_recorder.LOSS):
            totals = totals_of_run(run)
            outermost = (number for number, parent in enumerate(run.script.outline.parents) if parent is None)
            self._meet({totals[number]: call_of(run, number) for number in outermost}, run.order)
        return super().follow(run)

    def _read_memory(self, path: RangePath) -> None:
        if not (has_started() and is_capturing_cuda_graph()):
            self._memory.read(path)

    def _meet(self, opening: Mapping[Totals, Hashable], order: int) -> None:
        """Start or end a recording as these ranges open, unless they only resume an earlier call."""
        if not self._clock.is_in_chosen_steps or is_symbolic():
            return
        paths, is_new = [], True
        for totals, call in opening.items():
            is_new &= call is None or call is not self._last_calls.get(totals.path)
            self._last_calls[totals.path] = call
            if (
                totals.parent is not None
                and self._costs.has(totals.path[:-1])
                and totals.title.kind.role != "shape"
            ):
                self._covered.add(totals.parent)
            else:
                paths.append(totals.path)
        if autograd.is_in_a_backward_pass():
            is_missed = not (self._is_recording or self._clock.step or all(map(self._costs.has, paths)))
            self._lacks_backward |= is_missed and not self._has_tried_backward
        elif is_new and paths:
            if self._is_recording or self._lacks_backward or any(map(self._is_wanted, paths)):
                self._record(paths, order)
            for path in paths:
                self._calls[path] += 1

    def _record(self, paths: Sequence[RangePath], order: int) -> None:
        with warning_on_failure("costs", op_recorder.LOSS):
            if not (self._recorded.isdisjoint(paths) or self._is_in_a_step or self._awaits_backward):
                self.end()
            if not self._is_recording:
                self._begin_if_wanted(paths)
                self._begun_by, self._depth = order, min(map(len, paths))
            if self._is_recording:
                self._recorded.update(path for path in paths if len(path) <= self._depth)
                for path in paths:
                    if self._is_in_a_step:
                        self._done[path] = len(PROFILED)  # from now on it is profiled with the steps

    def _begin_if_wanted(self, paths: Sequence[RangePath]) -> None:
        if self._lacks_backward and self._begin(MAX_EVENTS):
            self._lacks_backward, self._awaits_backward, self._has_tried_backward = False, True, True
        elif wanted := [path for path in paths if self._is_wanted(path)]:
            if self._begin(MAX_EVENTS if self._calls[wanted[0]] else _FOR_FIRST_CALLS):
                self._tries.update(wanted)

    def _is_due(self, path: RangePath | None, number: int) -> bool:
        done = self._done.get(path, 0)
        return done < len(PROFILED) and number >= PROFILED[done]

    def _is_wanted(self, path: RangePath) -> bool:
        if not (calls := self._calls[path]):
            return not self._costs.has(path)
        if not self._is_due(path, calls):
            return False
        is_a_step_next = (self._clock.step or self._session.loop) and self._clock.step <= PROFILED[0]
        if is_a_step_next and (self._clock.step or calls < PROFILED[1]):
            return False
        if self._costs.steady_profiles[path] > self._done.get(path, 0) or self._tries[path] >= MAX_TRIES:
            self._done[path], self._tries[path] = self._done.get(path, 0) + 1, 0
        return self._is_due(path, calls)

    def _begin(self, limit: int) -> bool:
        if self._recordings >= MAX_RECORDINGS and not self._is_in_a_step:
            return False
        if isinstance(found := begin(self._session, limit), str):
            if found == TAKEN:
                self._costs.note(found)
            return False
        self._recorded.clear()
        self._recording, self._awaits_backward = found, False
        self._recordings += 1
        found.is_scheduled = True
        return True

    def _leave(self, order: int) -> None:
        """End a recording with its range if no backward pass can follow, or if its thread may end."""
        if order == self._begun_by and self._is_recording and not self._is_in_a_step:
            is_an_evaluation = self._clock.step > PROFILED[0] and not torch.is_grad_enabled()
            if is_an_evaluation or not _is_on_the_main_thread():
                self.end()

    def end(self) -> None:
        if self._recording is not None and self._recording.thread == threading.get_ident():
            self._recording.end()

    def finish(self) -> None:
        self.end()
        if _is_on_the_main_thread():
            self._read_memory(())

    def at_step(self) -> None:
        if self._is_recording or self._is_in_a_step:
            with warning_on_failure("costs", op_recorder.LOSS):
                self._end_with_the_step()
        if not (has_started() and is_capturing_cuda_graph()):
            self._memory.at_step()
        if self._is_due(None, self._clock.step) and self._clock.is_timing and _is_on_the_main_thread():
            with warning_on_failure("costs", op_recorder.LOSS):
                self._is_in_a_step = True
                self._is_in_a_step = self._begin(MAX_EVENTS)

    def _end_with_the_step(self) -> None:
        """End the recording. If its step compiled or was only partly recorded, the next step is tried."""
        recording, was_a_step, self._is_in_a_step = self._recording, self._is_in_a_step, False
        is_steady = recording and recording.is_marking and not recording.has_compiled
        self.end()
        if was_a_step and recording is not None:
            self._tries[None] += 1
            has_succeeded = is_steady and recording.profile.has_whole_steps()
            if has_succeeded or self._tries[None] >= MAX_TRIES:
                self._done[None], self._tries[None] = bisect.bisect_left(PROFILED, self._clock.step), 0

    @contextlib.contextmanager
    def around_backward(self, _: object) -> Iterator[None]:
        try:
            yield
        finally:
            self._awaits_backward = False


def activate(given_peaks: Mapping[str, float]) -> None:
    session = sessions.of_the_process
    op_recorder.find_other_profilers()  # now, while the heap that it searches is small
    schedule, costs = Schedule(session), session.keep_costs()
    costs.give_peaks(given_peaks)
    if session.loop is None:
        costs.model_inputs = ModelInputs()
        costs.model_inputs.watch()
    costs.finish_with(schedule.finish)
    registry.add(schedule)
    session.clock.between_steps.append(schedule.at_step)
    autograd.wrap_each_pass(schedule.around_backward)
