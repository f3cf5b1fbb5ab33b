"""The levels of memory over a run: the highest, and whether they grow."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from ....kinds import RangePath
from ...record.costs import Growth, Held, Level

MAX_PERIODS = 200
_WORTH_SAYING = 1 << 20
_WORTH_SAYING_BY_A_NOISY_GAUGE = 64 << 20


class Reading(NamedTuple):
    tensors: int
    peak: int
    """The most that tensors have held so far, or now if the gauge cannot tell."""
    by_the_gauge: int
    """No census has corrected this, so it does not jump."""


class High(NamedTuple):
    size: int = 0
    step: int = 0
    path: RangePath = ()


@dataclasses.dataclass
class _Period:
    """One or more steps."""

    step: int
    start: Reading
    highest: int


class MemoryHistory:
    def __init__(self) -> None:
        self.high = self.high_between_steps = High()
        self._periods: list[_Period] = []
        self._steps_in_a_period = 1

    def note_range(self, reading: Reading, step: int, path: RangePath) -> None:
        """That range has just ended."""
        if reading.peak > self.high.size:
            self.high = High(reading.peak, step, path)
            self.note_level(reading.peak)
        self.note_level(reading.tensors)

    def note_step(self, reading: Reading, step: int) -> None:
        """That step is about to begin."""
        self.note_range(reading, step - 1, ())
        if reading.tensors > self.high_between_steps.size:
            self.high_between_steps = High(reading.tensors, step)
        if not self._periods or step >= self._periods[-1].step + self._steps_in_a_period:
            self._periods.append(_Period(step, reading, reading.tensors))
        if len(self._periods) > MAX_PERIODS:
            self._merge_periods_in_pairs()

    def note_level(self, size: int) -> None:
        if self._periods:
            self._periods[-1].highest = max(self._periods[-1].highest, size)

    def _merge_periods_in_pairs(self) -> None:
        self._steps_in_a_period *= 2
        for first, second in zip(self._periods[::2], self._periods[1::2], strict=False):
            first.highest = max(first.highest, second.highest)
        self._periods = self._periods[::2]

    def levels(self, in_a_step: int) -> tuple[Level, ...]:
        """``in_a_step`` is what a steady step adds at its peak, which a reading between ranges may miss."""
        return tuple(
            Level(each.step, each.start.tensors, max(each.highest, each.start.tensors + in_a_step))
            for each in self._periods.copy()
        )

    def has_lately_risen_by(self, size: int) -> bool:
        """Whether each of the last steps has added about that much."""
        latest = self._periods[-8:]
        return len(latest) > 1 and size / 2 < _rise_in_a_step(latest[0], latest[-1]) < size * 2

    def growth(self, outliving: Sequence[Held], *, is_noisy: bool) -> Growth | None:
        """``outliving`` is what a steady step has left behind."""
        periods = self._periods.copy()
        if not (in_a_step := _steady_rise(periods)):
            return None
        in_all = in_a_step * (periods[-1].step - periods[0].step)
        if in_all < _WORTH_SAYING:
            return None
        left_behind = sum(held.size for held in outliving)
        if left_behind >= in_a_step / 2:
            is_exact = abs(left_behind - in_a_step) < left_behind / 5
            likeliest = min(outliving, key=lambda held: abs(held.size - in_a_step))
            size = left_behind if is_exact else in_a_step
            return Growth(dataclasses.replace(likeliest, size=size), is_exact)
        if is_noisy and in_all < _WORTH_SAYING_BY_A_NOISY_GAUGE:
            return None
        return Growth(Held((), in_a_step), is_exact=False)


def _rise_in_a_step(first: _Period, last: _Period) -> int:
    return (last.start.by_the_gauge - first.start.by_the_gauge) // (last.step - first.step)


def _steady_rise(periods: Sequence[_Period]) -> int:
    """The bytes that each step adds, if all thirds of the run show that. A single jump gives 0."""
    third = len(periods) // 3
    if not third:
        return 0
    thirds = periods[-3 * third : -2 * third], periods[-2 * third : -third], periods[-third:]
    first, middle, last = (min(part, key=lambda period: period.start.by_the_gauge) for part in thirds)
    early = middle.start.by_the_gauge - first.start.by_the_gauge
    late = last.start.by_the_gauge - middle.start.by_the_gauge
    if min(early, late) <= (early + late) / 4:
        return 0
    return _rise_in_a_step(first, last)
