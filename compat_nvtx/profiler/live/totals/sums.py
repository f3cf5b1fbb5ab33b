"""Keep the running totals of one range path in bounded memory. Durations are in nanoseconds."""

import bisect
import dataclasses
import enum
import itertools
import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ....kinds import RangePath, Title
from ....listeners.device.tracks import Streams
from ...record.rows import MAX_SAMPLES, MAX_SLOWEST

BATCH = 512
# The latest calls stay out of the histogram, so that later pieces can be added to them.
_KEPT = 32
_SIGNIFICANT_BITS = 7  # so a quantile is within 1%


class Reason(enum.IntEnum):
    """This says why a call is excluded from the averages. If several reasons apply, the highest wins."""

    FIRST_CALL = enum.auto()
    COMPILED = enum.auto()
    MEASURED = enum.auto()
    UNFINISHED = enum.auto()


class LeftOut(NamedTuple):
    duration: int
    reason: Reason


class Quantiles(NamedTuple):
    median: float | None = None
    p95: float | None = None
    samples: tuple[int, ...] = ()
    """These are evenly spaced quantiles."""
    slowest: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True)
class Summary:
    """This is a snapshot of one path's ``Totals``, from which a row is built."""

    path: RangePath
    title: Title
    count: int
    total: int
    left_out_count: int
    left_out: Counter[Reason]
    """This is the time of the calls that are excluded from the averages."""
    compiling: int
    quantiles: Quantiles
    on_device: int
    host: int
    estimated: int
    unsplit: int
    began_late: bool
    eager_calls: int
    by_streams: dict[Streams, int]
    beside_the_steps: int


class Totals:
    """This accumulates the durations of one range path. Change it only under the tree's lock.

    Recent calls are kept individually, and older ones are compacted into a histogram.
    """

    def __init__(
        self, parent: "Totals | None", title: Title, path: RangePath, *, awaits_first_call: bool
    ) -> None:
        self.parent, self.title, self.path = parent, title, path
        self.root: Totals = self if parent is None else parent.root
        self.children: dict[Title, Totals] = {}
        self.awaits_first_call = awaits_first_call
        self.began_late = parent is not None and parent.is_past_its_first_call()
        self.calls_begun = 0
        """This counts calls as they start, because device times arrive later."""
        self.recent: list[int | LeftOut] = []
        self.room = BATCH
        """This is the maximum length of ``recent``. It is 0 once a reset has replaced this object."""
        self.compiling = 0
        self.on_device = 0
        self.host_less_device = 0
        """This is the total host time minus the total device time."""
        self.by_streams: Counter[Streams] = Counter()
        """This is the device time, keyed by the streams that it was measured on."""
        self.beside_the_steps = 0
        """This is the host time of the calls that another thread made while the loop's thread ran a step."""
        self.estimated = self.unsplit = 0
        """These count calls in CUDA graph replays whose time is estimated or unknown, respectively."""
        self.partly_estimated = 0
        """This counts the calls in ``recent`` and the histogram that have a piece with an estimated time."""
        self._taken = self._steady = self._left_out_count = self._buckets = 0
        self._has_late_pieces = False
        self._left_out: Counter[Reason] = Counter()
        self._histogram: Counter[int] = Counter()

    def is_past_its_first_call(self) -> bool:
        return not self.awaits_first_call or self.calls_begun > 1

    def next_number(self) -> int:
        """Return the index that the next call appended to ``recent`` will get."""
        return self._taken + len(self.recent)

    def extend(self, call: int, duration: int, reason: Reason | None) -> None:
        """Add a further piece to a call."""
        index = call - self._taken
        if index < 0:
            self._steady += duration
            self._has_late_pieces = True
            return
        try:
            so_far = self.recent[index]
            if isinstance(so_far, LeftOut):
                self.recent[index] = LeftOut(
                    so_far.duration + duration, max(so_far.reason, reason or so_far.reason)
                )
            else:
                self.recent[index] = (
                    so_far + duration if reason is None else LeftOut(so_far + duration, reason)
                )
        except IndexError:  # a signal's handler has reset the totals meanwhile
            pass

    def add_estimated(self, calls: int, total: int) -> None:
        self.estimated += calls
        self.on_device += calls
        self._steady += total
        self.host_less_device -= total

    def take(self, count: int) -> list[int | LeftOut]:
        taken = self.recent[:count]
        count = len(taken)
        del self.recent[:count]
        self._taken += count
        return taken

    def compact(self) -> None:
        """Move all but the latest calls into the histogram."""
        steady, left_out = _sorted_out(self.take(max(len(self.recent) - _KEPT, 0)))
        self._steady += sum(steady)
        self._histogram.update(steady)
        for duration, reason in left_out:
            self._left_out_count += 1
            self._left_out[reason] += duration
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
        taken = self._taken
        recent = self.take(len(self.recent)) if drain else self.recent.copy()
        steady, left_out = _sorted_out(recent)
        by_reason = self._left_out.copy()
        for duration, reason in left_out:
            by_reason[reason] += duration
        total = by_reason.total() + self._steady + sum(steady)
        # If the host runs far ahead of the GPU, calls enter the histogram before their replayed pieces do.
        lacks_replays = self.partly_estimated and self._has_late_pieces
        return Summary(
            path=self.path,
            title=self.title,
            count=taken + len(recent) + self.estimated,
            total=total,
            left_out_count=self._left_out_count + len(left_out),
            left_out=by_reason,
            compiling=self.compiling,
            quantiles=Quantiles() if lacks_replays else _quantiles(self._histogram.copy() + Counter(steady)),
            on_device=self.on_device,
            host=total + self.host_less_device,
            estimated=self.estimated + self.partly_estimated,
            unsplit=self.unsplit,
            began_late=self.began_late,
            eager_calls=min(self.calls_begun, taken + len(recent)),
            by_streams=dict(self.by_streams),
            beside_the_steps=self.beside_the_steps,
        )


def _sorted_out(calls: Iterable[int | LeftOut]) -> tuple[list[int], list[LeftOut]]:
    return [call for call in calls if type(call) is int], [call for call in calls if type(call) is LeftOut]


def _quantiles(counts: Counter[int]) -> Quantiles:
    if not counts:
        return Quantiles()
    values = sorted(counts)
    ranks = list(itertools.accumulate(counts[value] for value in values))
    total, samples = ranks[-1], min(ranks[-1], MAX_SAMPLES)

    def at_rank(rank: float) -> int:
        return values[bisect.bisect_left(ranks, rank)]

    return Quantiles(
        median=(at_rank((total + 1) // 2) + at_rank(total // 2 + 1)) / 2,
        p95=at_rank(math.ceil(total * 95 / 100)),
        samples=tuple(at_rank((index + 0.5) * total / samples) for index in range(samples)),
        slowest=tuple(at_rank(rank) for rank in range(max(total - MAX_SLOWEST, 0) + 1, total + 1)),
    )
