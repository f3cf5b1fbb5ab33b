"""What tensors hold on a CPU. The allocator counts more than that, so a census must confirm each new high."""

import time

from ...ops.census import Census
from ...ops.op_recorder import unobserved
from ...record.costs import Memory
from . import gauges
from .memory_history import Reading

NOISE, NOISY_SHARE = 2 << 20, 0.03
_CENSUSES_AT_ANY_TIME, _SECONDS_BETWEEN_LATER_ONES = 100, 15


def noise_of(size: int) -> int:
    return max(NOISE, round(size * NOISY_SHARE))


def margin_of(size: int) -> int:
    """How far the gauge may rise above a census before it needs another, and so how far off it can be."""
    return 2 * noise_of(size)


class CpuGauge:
    def __init__(self) -> None:
        self._ours = 0
        """What measuring and compiling have added to the allocator's count."""
        self._not_tensors: int | None = None
        """What else it has beyond the tensors, once a recording or a census has told that."""
        self._paused_at: int | None = None
        self._trusted_up_to = 0
        self._censuses, self._next_census = 0, 0.0
        self._highest_unconfirmed = 0
        self._largest_false_leap = 0

    @property
    def is_paused(self) -> bool:
        return self._paused_at is not None

    def pause(self) -> None:
        """What the count gains from now on is not the job's."""
        if self._paused_at is None:
            with unobserved():
                self._paused_at = gauges.of_cpu()

    def resume(self, tensors_gained: int = 0) -> None:
        paused_at, self._paused_at = self._paused_at, None
        if paused_at is not None and (allocated := gauges.of_cpu()) is not None:
            self._ours += allocated - paused_at - tensors_gained

    def after_recording(self, memory: Memory) -> None:
        self.resume(tensors_gained=memory.after - memory.before)
        self._trusted_up_to = max(self._trusted_up_to, memory.peak.size + noise_of(memory.peak.size))
        self._calibrate(memory.after)

    def _calibrate(self, tensors: int) -> None:
        if (allocated := gauges.of_cpu()) is not None:
            self._not_tensors = allocated - self._ours - tensors

    def read(self) -> Reading | None:
        allocated = gauges.of_cpu()
        if allocated is None or self._not_tensors is None:
            return None
        tensors = allocated - self._ours - self._not_tensors
        return Reading(tensors, peak=tensors, by_the_gauge=allocated - self._ours)

    def doubts(self, reading: Reading) -> bool:
        return reading.tensors > self._trusted_up_to

    def confirmed(self, reading: Reading) -> Reading:
        """A census is slow, so a job that keeps leaking other memory gets few. A sudden leap gets one."""
        trusted = self._trusted_up_to
        leap = reading.tensors - max(self._highest_unconfirmed, trusted)
        if time.monotonic() >= self._next_census:
            tensors = self._count_tensors()
        elif leap > 2 * self._largest_false_leap:
            tensors = self._count_tensors()
            if tensors <= trusted:
                self._largest_false_leap = leap
        else:
            self._highest_unconfirmed = max(self._highest_unconfirmed, reading.tensors)
            tensors = trusted
        return reading._replace(tensors=tensors, peak=tensors)

    def _count_tensors(self) -> int:
        self._highest_unconfirmed = 0
        self._censuses += 1
        if self._censuses >= _CENSUSES_AT_ANY_TIME:
            self._next_census = time.monotonic() + _SECONDS_BETWEEN_LATER_ONES
        self.pause()
        with unobserved():
            tensors: int = Census().sizes["cpu"].total()
        self.resume()
        self._calibrate(tensors)
        if tensors > self._trusted_up_to - noise_of(tensors) / 2:
            self._trusted_up_to = tensors + margin_of(tensors)
        return tensors
