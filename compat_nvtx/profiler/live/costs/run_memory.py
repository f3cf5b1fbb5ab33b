"""Memory over the whole run: a cheap gauge after each step and each outermost range.

A recording tells exactly what one step holds. The gauge tells how far the other steps are above that.
"""

import dataclasses
import time
from collections import deque
from collections.abc import Mapping

from ....kinds import RangePath
from ...record.costs import Growth, Held, Memory
from ..disturbances import Disturbances
from . import gauges
from .cpu_gauge import NOISE, NOISY_SHARE, CpuGauge, margin_of, noise_of
from .memory_history import High, MemoryHistory, Reading

_QUICK_SECONDS = 100e-6
_PAUSE_AFTER_A_SLOW_READING = 200
"""As a multiple of its time. glibc walks all of its free blocks."""


class _Throttle:
    """A CPU's gauge can be slow. It is then read less often, unless the process has grown."""

    def __init__(self) -> None:
        self._seconds = deque([0.0], maxlen=3)  # one reading can be slow by chance
        self._due = 0.0
        self._highest_resident = 0

    def allows_a_reading(self) -> bool:
        if time.perf_counter() >= self._due:
            return True
        if (resident := gauges.resident()) <= self._highest_resident:
            return False
        self._highest_resident = resident + NOISE
        return True

    def note_a_reading(self, began: float) -> None:
        self._seconds.append(time.perf_counter() - began)
        if min(self._seconds) > _QUICK_SECONDS:
            self._due = began + min(min(self._seconds) * _PAUSE_AFTER_A_SLOW_READING, 1)


class RunMemory:
    def __init__(self, disturbances: Disturbances) -> None:
        self.on_cpu = CpuGauge()
        self._disturbances = disturbances
        self._history = MemoryHistory()
        self._is_on_cuda = False
        self._for_ranges, self._for_steps = _Throttle(), _Throttle()
        self._left_behind = 0
        """By the latest recording."""

    def after_recording(self, memory: Memory) -> None:
        self.on_cpu.after_recording(memory)
        self._left_behind = sum(held.size for held in memory.outliving)
        self._history.note_level(memory.peak.size)

    def before_range(self, step: int) -> None:
        """A GPU's allocator has a peak, which may be from before the range."""
        if (reading := self._read_cuda()) is not None:
            self._history.note_range(reading, step, ())

    def after_range(self, step: int, path: RangePath) -> None:
        if (reading := self._read(self._for_ranges)) is not None:
            self._history.note_range(reading, step, path)

    def before_step(self, step: int) -> None:
        if (reading := self._read(self._for_steps)) is not None:
            self._history.note_step(reading, step)

    def _read_cuda(self) -> Reading | None:
        allocated = gauges.of_cuda()
        if allocated is None or not allocated.peak:
            return None
        if not self._is_on_cuda:
            self._is_on_cuda, self._history = True, MemoryHistory()
        return Reading(allocated.now, allocated.peak, by_the_gauge=allocated.now)

    def _read(self, throttle: _Throttle) -> Reading | None:
        if (on_cuda := self._read_cuda()) is not None or self._is_on_cuda:
            return on_cuda
        if self.on_cpu.is_paused or not throttle.allows_a_reading():
            return None
        began = time.perf_counter()
        reading = self.on_cpu.read()
        throttle.note_a_reading(began)
        # No census sees what a graph has saved, so a leak that explains a new high goes for a proof.
        if (
            reading
            and self.on_cpu.doubts(reading)
            and not self._history.has_lately_risen_by(self._left_behind)
        ):
            with self._disturbances.pausing():
                return self.on_cpu.confirmed(reading)
        return reading

    def of_the_job(self, largest: Memory, steady: Memory, by_range: Mapping[RangePath, Memory]) -> Memory:
        """From the recording that has held the most, that of a steady step, and that of each range."""
        growth = self._history.growth(steady.outliving, is_noisy=not self._is_on_cuda)
        in_a_step = steady.peak.size - steady.before
        memory = dataclasses.replace(largest, growth=growth, over_the_run=self._history.levels(in_a_step))
        high, recorded = self._history.high, largest.peak.size
        if self._is_on_cuda:
            if high.size < recorded * (1 + NOISY_SHARE):  # a step like the recorded one
                peak = dataclasses.replace(largest.peak, size=max(high.size, recorded))
                return dataclasses.replace(memory, peak=peak)
            margin = 0
        else:
            if growth is not None and growth.held.line is not None:
                start = self._history.high_between_steps
                high = max(high, High(start.size + in_a_step, start.step, steady.peak.path))
            if high.size <= recorded + noise_of(recorded):
                return memory
            margin = margin_of(high.size)
        holders = _holders_at(high, largest, growth, by_range.get(high.path))
        return dataclasses.replace(
            memory, peak=Held(high.path, high.size), step=high.step, holders=holders, margin=margin
        )


def _holders_at(
    high: High, largest: Memory, growth: Growth | None, of_its_range: Memory | None
) -> tuple[Held, ...]:
    """What the recordings tell of a high that none of them has seen."""
    if growth is not None and growth.held.line is not None:
        return (dataclasses.replace(growth.held, size=high.size - largest.peak.size), *largest.holders)
    if of_its_range is not None and of_its_range.outliving:  # its results pile up
        return (dataclasses.replace(of_its_range.outliving[0], size=high.size - of_its_range.before),)
    return largest.holders if high.path[:1] == largest.peak.path[:1] else ()
