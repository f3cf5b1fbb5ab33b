"""Memory over the whole run: a cheap gauge after each step and each outermost range.

A recording tells exactly what one step holds. The gauge tells how far the other steps are above that. On a
CPU it counts more than tensors, so a census must confirm each new high, unless a leak explains it.
"""

import dataclasses
import time
from collections import deque
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...internals import gauges
from ...internals.census import Census
from ...internals.op_recorder import unobserved
from ...kinds import RangePath
from ...record.costs import Growth, Held, Level, Memory

MAX_LEVELS = 200
_NOISE, _NOISY_SHARE = 2 << 20, 0.03
_UNTIL_THE_NEXT_CENSUS = 1.25
_MAX_CENSUSES = 40
_TIME_BETWEEN_READINGS = 200
"""As a multiple of the last one's time, if that was long. glibc walks all of its free blocks."""
_QUICK_SECONDS = 100e-6
_WORTH_SAYING, _WORTH_SAYING_WITH_NO_ADDRESS = 1 << 20, 64 << 20


class _High(NamedTuple):
    size: int
    step: int
    path: RangePath


@dataclasses.dataclass
class _Period:
    """One or more steps."""

    step: int
    at_start: int
    """By the gauge alone."""
    tensors_at_start: int
    highest: int


class RunMemory:
    def __init__(self) -> None:
        self._periods: list[_Period] = []
        self._steps_in_a_period = 1
        self._is_on_cuda = False
        self._not_tensors: int | None = None
        """What a CPU's gauge reads beyond the tensors."""
        self._ours = 0
        """What measuring and compiling have added to that gauge."""
        self._paused_at: int | None = None
        self._high = self._high_at_a_start = _High(0, 0, ())
        self._confirm_above, self._censuses = 0.0, 0
        self._leak = 0
        """What has outlived the latest recording."""
        self._costs = deque[float](maxlen=3)
        """The seconds of the latest readings."""
        self._next_reading, self._highest_resident = {False: 0.0, True: 0.0}, {False: 0, True: 0}
        """For ranges and for steps. A slow gauge is read before its time if the process has grown."""

    def _read(self) -> gauges.Reading | None:
        on_cuda = gauges.of_cuda()
        if on_cuda is not None and on_cuda.peak and not self._is_on_cuda:
            self._is_on_cuda, self._periods = True, []
            self._high = self._high_at_a_start = _High(0, 0, ())
        return on_cuda if self._is_on_cuda else gauges.of_cpu()

    def pause(self) -> None:
        """What a CPU's gauge gains from now on is not the job's."""
        with unobserved():
            if self._paused_at is None and (reading := self._read()) is not None:
                self._paused_at = reading.now

    def resume(self, tensors_gained: int = 0) -> None:
        paused_at, self._paused_at = self._paused_at, None
        if paused_at is not None and not self._is_on_cuda and (reading := self._read()) is not None:
            self._ours += reading.now - paused_at - tensors_gained

    def after_recording(self, memory: Memory) -> None:
        self.resume(memory.after - memory.before)
        self._leak = sum(held.size for held in memory.outliving)
        self._confirm_above = max(self._confirm_above, memory.peak.size + _margin(memory.peak.size))
        if self._periods:
            self._periods[-1].highest = max(self._periods[-1].highest, memory.peak.size)
        if not self._is_on_cuda and (reading := self._read()) is not None:
            self._not_tensors = reading.now - self._ours - memory.after

    def wants_a_census(self, step: int, path: RangePath, *, begins_a_step: bool) -> bool:
        """Take a reading. If that is a new high that must be confirmed, the caller calls ``confirm``."""
        began = time.perf_counter()
        if self._paused_at is not None and not self._is_on_cuda:
            return False
        if began < self._next_reading[begins_a_step]:
            if (resident := gauges.resident()) <= self._highest_resident[begins_a_step]:
                return False
            self._highest_resident[begins_a_step] = resident + _NOISE
        reading = self._read()
        self._costs.append(time.perf_counter() - began)
        if len(self._costs) > 2 and min(self._costs) > _QUICK_SECONDS:
            self._next_reading[begins_a_step] = began + min(min(self._costs) * _TIME_BETWEEN_READINGS, 1)
        if reading is None or (self._not_tensors is None and not self._is_on_cuda):
            return False
        by_the_gauge = reading.now if self._is_on_cuda else reading.now - self._ours
        level = by_the_gauge if self._is_on_cuda else by_the_gauge - (self._not_tensors or 0)
        if not self._is_on_cuda and level > self._confirm_above and not self._is_leaking():
            if self._censuses < _MAX_CENSUSES:
                return True
            level = round(self._confirm_above)
        self._note(
            max(level, reading.peak if self._is_on_cuda else 0),
            level,
            by_the_gauge,
            step,
            path,
            begins_a_step,
        )
        return False

    def confirm(self) -> None:
        self._censuses += 1
        self.pause()
        with unobserved():
            tensors = Census().sizes["cpu"].total()
        self.resume()
        if (reading := self._read()) is not None:
            self._not_tensors = reading.now - self._ours - tensors
            self._next_reading = dict.fromkeys(self._next_reading, 0.0)
            if tensors > self._confirm_above - _margin(tensors) / 2:
                self._confirm_above = tensors * _UNTIL_THE_NEXT_CENSUS

    def _note(
        self, peak: int, level: int, by_the_gauge: int, step: int, path: RangePath, begins_a_step: bool
    ) -> None:
        is_new_high = peak > self._high.size
        if is_new_high:
            self._high = _High(peak, step - 1 if begins_a_step else step, path)
        if self._periods:
            self._periods[-1].highest = max(self._periods[-1].highest, peak if is_new_high else level)
        if not begins_a_step:
            return
        if level > self._high_at_a_start.size:
            self._high_at_a_start = _High(level, step, ())
        if not self._periods or step >= self._periods[-1].step + self._steps_in_a_period:
            self._periods.append(_Period(step, by_the_gauge, level, level))
        if len(self._periods) > MAX_LEVELS:
            self._steps_in_a_period *= 2
            for first, second in zip(self._periods[::2], self._periods[1::2], strict=False):
                first.highest = max(first.highest, second.highest)
            self._periods = self._periods[::2]

    def _is_leaking(self) -> bool:
        """Whether the gauge rises by what outlives a step. No census sees what a graph has saved."""
        if len(self._periods) < 2 or not self._leak:
            return False
        first, last = self._periods[-min(len(self._periods), 8)], self._periods[-1]
        return 0.5 < (last.at_start - first.at_start) / (last.step - first.step) / self._leak < 2

    def growth(self, outliving: Sequence[Held]) -> Growth | None:
        periods = self._periods.copy()
        per_step = _steady_rise(periods)
        in_all, leak = (
            per_step * (periods[-1].step - periods[0].step) if per_step else 0,
            sum(each.size for each in outliving),
        )
        if in_all >= _WORTH_SAYING and leak >= per_step / 2:
            is_exact = abs(leak - per_step) < leak / 5
            likeliest = min(outliving, key=lambda held: abs(held.size - per_step))
            return Growth(dataclasses.replace(likeliest, size=leak if is_exact else per_step), is_exact)
        if in_all >= (_WORTH_SAYING if self._is_on_cuda else _WORTH_SAYING_WITH_NO_ADDRESS):
            return Growth(Held((), per_step), is_exact=False)
        return None

    def of_the_job(self, largest: Memory, steady: Memory, by_range: Mapping[RangePath, Memory]) -> Memory:
        """From the recording that has held the most, that of a steady step, and that of each range."""
        growth = self.growth(steady.outliving)
        in_a_step = steady.peak.size - steady.before
        levels = [
            Level(each.step, each.tensors_at_start, max(each.highest, each.tensors_at_start + in_a_step))
            for each in self._periods.copy()
        ]
        memory = dataclasses.replace(largest, growth=growth, over_the_run=tuple(levels))
        high = self._high
        if not self._is_on_cuda and growth is not None and growth.held.line is not None:
            start = self._high_at_a_start
            high = max(high, _High(start.size + in_a_step, start.step, steady.peak.path))
        if high.size <= largest.peak.size + (0 if self._is_on_cuda else _margin(largest.peak.size)):
            return memory
        holders = largest.holders
        if self._is_on_cuda and high.size < largest.peak.size * (
            1 + _NOISY_SHARE
        ):  # a step like the recorded one
            return dataclasses.replace(memory, peak=dataclasses.replace(largest.peak, size=high.size))
        if growth is not None and growth.held.line is not None:
            holders = (dataclasses.replace(growth.held, size=high.size - largest.peak.size), *holders)
        elif high.path in by_range and (piling_up := by_range[high.path].outliving):
            holders = (dataclasses.replace(piling_up[0], size=high.size - by_range[high.path].before),)
        elif high.path[:1] != largest.peak.path[:1]:
            holders = ()
        margin = 0 if self._is_on_cuda else 2 * _margin(high.size)
        return dataclasses.replace(
            memory, peak=Held(high.path, high.size), step=high.step, holders=holders, margin=margin
        )


def _margin(size: int) -> int:
    return max(_NOISE, round(size * _NOISY_SHARE))


def _steady_rise(periods: Sequence[_Period]) -> int:
    """The bytes that each step adds, if all thirds of the run show that. A single jump gives 0."""
    third = len(periods) // 3
    if not third:
        return 0
    parts = periods[-3 * third : -2 * third], periods[-2 * third : -third], periods[-third:]
    first, middle, last = (min(part, key=lambda period: period.at_start) for part in parts)
    rise = last.at_start - first.at_start
    if min(middle.at_start - first.at_start, last.at_start - middle.at_start) <= rise / 4:
        return 0
    return rise // (last.step - first.step)
