"""The running totals of one range path, in bounded memory. Durations are in nanoseconds."""

import bisect
import itertools
from collections import Counter
from typing import NamedTuple

from ..device.tracks import Streams
from ..open_ranges.calls import RangePath

BATCH = 512
MAX_SAMPLES, SLOWEST = 32, 3
# The latest calls stay out of the histogram, so that later pieces can be added to them.
_KEPT = 32
_SIGNIFICANT_BITS = 7  # so a quantile is within 1%


class Summary(NamedTuple):
    path: RangePath
    count: int  # type: ignore[assignment]
    total: int
    first_count: int
    first: int
    compiling: int
    median: float | None
    p95: float | None
    samples: tuple[int, ...]
    slowest: tuple[int, ...]
    on_device: int
    host: int
    estimated: int
    unsplit: int
    is_late: bool
    by_streams: dict[Streams, int]
    set_apart: int


class Totals:
    """The times of one path. They may only be changed under the tree's lock."""

    def __init__(self, path: RangePath, *, warm: bool, is_late: bool = False) -> None:
        self.path, self.is_late = path, is_late
        self.children: dict[str, Totals] = {}
        self.recent: list[int] = []
        """A first call is stored as ``~duration``."""
        self.room = BATCH
        """How long ``recent`` may get. 0 once a reset has replaced this object."""
        self.compiling = 0
        self.set_apart = 0
        """The time of the calls that only count as first ones, as when their costs were measured."""
        self.on_device = 0
        self.host_less_device = 0
        """The total by the host's clock, less the total by the device's."""
        self.by_streams: Counter[Streams] = Counter()
        """The device's time, by the streams that it was measured on."""
        self.estimated = self.unsplit = 0
        """Calls in replays of a CUDA graph: those whose time is estimated, and those that have none."""
        self.visits = 0
        """How many calls have begun. On a device their times are known only later."""
        self.warm = warm
        """Whether the path's first call is behind it."""
        self._taken = self._later = self._first_count = self._first = self._buckets = 0
        self._histogram: Counter[int] = Counter()

    def is_past_its_first_call(self) -> bool:
        return self.warm or bool(self.recent) or self.visits > 1

    def next_number(self) -> int:
        """The number of the next call that is appended to ``recent``."""
        return self._taken + len(self.recent)

    def extend(self, call: int, duration: int, *, first: bool) -> None:
        """Add a further piece to a call."""
        index = call - self._taken
        if index < 0:
            self._later += duration
            return
        try:
            so_far = self.recent[index]
            longer = (~so_far if so_far < 0 else so_far) + duration
            self.recent[index] = ~longer if first or so_far < 0 else longer
        except IndexError:  # a signal handler has reset the totals: Python 3.10 runs one at any jump
            pass

    def add_replayed(self, calls: int, total: int | None) -> None:
        if total is None:
            self.unsplit += calls
            return
        self.estimated += calls
        self.on_device += calls
        self._later += total
        self.host_less_device -= total

    def take(self, count: int) -> list[int]:
        taken = self.recent[:count]
        count = len(taken)
        del self.recent[:count]
        self._taken += count
        return taken

    def _set_the_first_call_apart(self) -> None:
        if not self.warm and self.recent:
            self.warm = True
            if self.recent[0] >= 0:
                self.recent[0] = ~self.recent[0]

    def compact(self) -> None:
        """Move all but the latest calls into the histogram."""
        self._set_the_first_call_apart()
        batch = self.take(max(len(self.recent) - _KEPT, 0))
        self._later += sum(batch)
        self._histogram.update(batch)
        for first in [value for value in list(self._histogram) if value < 0]:
            times = self._histogram.pop(first, 0)
            self._first_count += times
            self._first += ~first * times
            self._later -= first * times
        if len(self._histogram) > self._buckets + BATCH // 2:
            self._round_the_histogram()

    def _round_the_histogram(self) -> None:
        """Merge close values, so that the histogram stays small."""
        values = sorted(self._histogram)
        times = list(map(self._histogram.__getitem__, values))
        rounded, index = Counter[int](), 0
        while index < len(values):
            width = 1 << max(values[index].bit_length() - _SIGNIFICANT_BITS, 0)
            low = values[index] & -width
            end = bisect.bisect_left(values, low + width, index)
            rounded[low + width // 2] = sum(times[index:end])
            index = end
        self._histogram, self._buckets = rounded, len(rounded)

    def summarise(self, *, drain: bool = False) -> Summary:
        self._set_the_first_call_apart()
        taken = self._taken
        recent = self.take(len(self.recent)) if drain else self.recent.copy()
        firsts = [~duration for duration in recent if duration < 0]
        later = [duration for duration in recent if duration >= 0]
        first = self._first + sum(firsts)
        total = first + self._later + sum(later)
        return Summary(
            self.path,
            taken + len(recent) + self.estimated,
            total,
            self._first_count + len(firsts),
            first,
            self.compiling,
            *_quantiles(self._histogram.copy() + Counter(later)),
            self.on_device,
            total + self.host_less_device,
            self.estimated,
            self.unsplit,
            self.is_late,
            dict(self.by_streams),
            self.set_apart,
        )


def _quantiles(counts: Counter[int]) -> tuple[float | None, float | None, tuple[int, ...], tuple[int, ...]]:
    """The median, the 95th percentile by nearest rank, some values evenly spaced by rank, and the largest."""
    if not counts:
        return None, None, (), ()
    values = sorted(counts)
    ranks = list(itertools.accumulate(counts[value] for value in values))
    total, samples = ranks[-1], min(ranks[-1], MAX_SAMPLES)
    evenly = ((index + 0.5) * total / samples for index in range(samples))
    low, high, p95, *spaced = (
        values[bisect.bisect_left(ranks, rank)]
        for rank in ((total + 1) // 2, total // 2 + 1, -(-total * 95 // 100), *evenly)
    )
    largest = [value for value in values[-SLOWEST:] for _ in range(min(counts[value], SLOWEST))]
    return (low + high) / 2, p95, tuple(spaced), tuple(largest[-SLOWEST:])
