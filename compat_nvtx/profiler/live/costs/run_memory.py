"""Track memory over the whole run, by reading the allocator's total after each step and outermost range."""

import dataclasses
import weakref
from collections.abc import Sequence
from typing import NamedTuple

from ....internals.cuda import has_started
from ....internals.fallbacks import warning_on_failure
from ....kinds import RangePath
from ...ops import cpu_allocator
from ...ops.census import Census, held_by_python, owners_in_the_heap
from ...ops.op_recorder import unobserved
from ...record.costs import Growth, Held, Level, Memory
from ..session import Session, sessions
from ..step_log import LoggedStep
from . import gauges

_WORTH_SAYING = 1 << 20
_LOSS = "the report will not say whether a graph holds a leak"


class High(NamedTuple):
    size: int = 0
    step: int = 0
    path: RangePath = ()


class RunMemory:
    """Tracks the peak memory and the leaks of a whole job under ``run --costs``.

    Only a profiled step shows exactly what holds its memory. For the other steps, ``Schedule`` has this note
    the bytes in use (the "level") at their start, which reveals a leak, and the peak with its range.
    """

    def __init__(self, session: Session) -> None:
        cpu_allocator.start_counting()
        self._session, self._high, self._process_rise = session, High(), High()
        self._cuda: gauges.CudaMemory | None = None
        self._reserved = self._process_peak = 0
        self._owners: list[weakref.ref[object]] | None = None
        self.borrowed = 0
        """These are the bytes of weights backed by a file or an array, which the allocator misses."""
        self._is_held_by_a_graph: bool | None = None
        self._left_behind: tuple[Sequence[Held], str] | None = None
        """These are the blocks that outlived the latest recording, and their device, for ``at_step``."""

    def known_owners(self) -> list[object]:
        """Return the job's models and optimizers. Without ``--auto``, the heap is searched for them once."""
        if (loop := self._session.loop) is not None:
            return [*self._session.shapes.models.keys(), *loop.awaited.keys()]
        if self._owners is None:
            self._owners = list(map(weakref.ref, owners_in_the_heap()))
        return [owner for reference in self._owners if (owner := reference()) is not None]

    def read(self, path: RangePath = (), *, steps_back: int = 0) -> int | None:
        """Return the bytes in use, or None if unknown. A new peak is attributed to the range at ``path``."""
        if has_started() and (cuda := gauges.of_cuda()) is not None and cuda.peak:
            if self._cuda is None:
                self._high = High()
            self._cuda, self._reserved = cuda, max(self._reserved, cuda.reserved)
            level, peak = cuda.now, cuda.peak
        elif self._cuda is None and (counted := cpu_allocator.level()) is not None:
            level = peak = counted
        else:
            return None
        step = self._session.clock.open_step
        step.highest = max(step.highest, level)
        if peak > self._high.size:
            self._high = High(peak, max(step.number - steps_back, 0), path)
        return level

    def at_step(self) -> None:
        step = self._session.clock.open_step
        step.level = self.read(steps_back=1)
        self._read_the_process(step.number - 1)
        if self._left_behind is not None and sessions.recording is None:
            (outliving, device), self._left_behind = self._left_behind, None
            with self._session.disturbances.pausing(), warning_on_failure("costs", _LOSS):
                self._look_for_a_graph(outliving, device)

    def _read_the_process(self, step: int) -> None:
        """Track the step in which the process's peak resident memory rose the most, ignoring start-up."""
        if self._cuda is None:
            before, self._process_peak = self._process_peak, gauges.process_peak()
            if self._process_peak - before > self._process_rise.size:
                self._process_rise = High(self._process_peak - before if before else 0, step)

    def after_recording(self, memory: Memory, device: str) -> None:
        """Remember what outlived a recording, so that the next step's start can check it for a leak.

        Checking now would be wrong. A recording can stop in the middle of the next step, whose autograd graph
        is not a leak. It then stops in the line tracer, where reading the traced frame's locals clears them.
        """
        if self._is_held_by_a_graph is None and memory.outliving:
            self._left_behind = memory.outliving, device

    def _look_for_a_graph(self, outliving: Sequence[Held], device: str) -> None:
        """If memory leaks, check whether Python can reach it. If not, an autograd graph holds it."""
        levels = self._levels(self._session.clock.steps_so_far(is_open_step_whole=False).logged)
        if (growth := _growth(levels, outliving)) and (level := self.read()) is not None:
            with unobserved():
                sizes = Census(held_by_python()).sizes
            reached = max(
                (each.total() for name, each in sizes.items() if name.startswith(device)), default=0
            )
            leaked = growth.held.size * (levels[-1].step - levels[0].step)
            self._is_held_by_a_graph = level + self._offset - reached > leaked / 2

    @property
    def _offset(self) -> int:
        return self.borrowed if self._cuda is None else 0

    def _levels(self, logged: Sequence[LoggedStep]) -> list[Level]:
        return [
            Level(step.number, step.level + self._offset, step.highest + self._offset)
            for step in logged
            if step.level is not None
        ]

    def of_the_job(self, fullest: Memory, latest: Memory, logged: Sequence[LoggedStep]) -> Memory:
        """Combine the readings with the recording that had the highest peak, and with the latest one."""
        self._read_the_process(self._session.clock.step)
        levels = self._levels(logged)
        if (growth := _growth(levels, latest.outliving)) is not None:
            growth = dataclasses.replace(growth, is_held_by_a_graph=bool(self._is_held_by_a_graph))
        memory = dataclasses.replace(fullest, growth=growth)
        if self._cuda is not None:
            memory = dataclasses.replace(memory, reserved=self._reserved, retries=self._cuda.retries)
        else:
            # Profiling takes memory too, so a rise in a profiled step says nothing of the job.
            rise = self._process_rise.step
            is_profiled = any(each.is_profiled and 0 <= each.number - rise <= 1 for each in logged)
            is_the_jobs = self._session.step_if_marked is not None and not is_profiled
            memory = dataclasses.replace(
                memory,
                is_lower_bound=True,
                process_peak=self._process_peak,
                process_peak_step=self._process_rise.step if is_the_jobs else None,
            )
        high = self._high._replace(size=self._high.size + self._offset)
        if high.size > fullest.peak.size:
            holders = fullest.holders if high.path[:1] == fullest.peak.path[:1] else ()
            step = None if fullest.step is None else high.step
            memory = dataclasses.replace(memory, peak=Held(high.path, high.size), step=step, holders=holders)
        if growth is not None and growth.held.line is not None:
            unnamed = (
                memory.peak.size
                - sum(each.size for each in memory.holders)
                - sum(each.size for each in memory.older)
            )
            leaked = dataclasses.replace(
                growth.held, size=max(min(growth.held.size * (memory.step or 0), unnamed), 0)
            )
            memory = dataclasses.replace(memory, holders=(leaked, *memory.holders))
        return dataclasses.replace(memory, over_the_run=_with_the_peak(levels, memory))


def _with_the_peak(levels: Sequence[Level], memory: Memory) -> tuple[Level, ...]:
    """Return the levels with the peak in its step, so that a chart of them agrees with the summary."""
    if not levels or memory.step is None:
        return tuple(levels)
    by_step = {level.step: level for level in levels}
    at_start = by_step[memory.step].at_start if memory.step in by_step else None
    nearest = min(levels, key=lambda level: abs(level.step - (memory.step or 0)))
    at_start = min(nearest.at_start if at_start is None else at_start, memory.peak.size)
    by_step[memory.step] = Level(memory.step, at_start, memory.peak.size)
    return tuple(by_step[step] for step in sorted(by_step))


def _growth(levels: Sequence[Level], outliving: Sequence[Held]) -> Growth | None:
    """Return the memory leaked per step, or None unless it grows throughout the run and not in one jump."""
    if not (third := len(levels) // 3):
        return None
    thirds = levels[-3 * third : -2 * third], levels[-2 * third : -third], levels[-third:]
    first, middle, last = (min(part, key=lambda level: level.at_start) for part in thirds)
    early, late = middle.at_start - first.at_start, last.at_start - middle.at_start
    in_a_step = (early + late) // (last.step - first.step)
    if (
        min(early, late) <= (early + late) / 4
        or in_a_step * (levels[-1].step - levels[0].step) < _WORTH_SAYING
    ):
        return None
    left_behind = sum(held.size for held in outliving)
    if left_behind < in_a_step / 2:
        return Growth(Held((), in_a_step), is_exact=False)
    likeliest = min(outliving, key=lambda held: abs(held.size - in_a_step))
    return Growth(dataclasses.replace(likeliest, size=in_a_step), is_exact=left_behind == in_a_step)
