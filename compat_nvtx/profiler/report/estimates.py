"""Estimate a row's time with confidence intervals that are robust to pauses and a busy machine."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from ..record.rows import Row

Z = 2.58  # for an interval of 99%
_TRIMMED = 0.1
_FEWEST_CALLS, _MARGIN_OF_FEW = 5, 1.25
# For a normal distribution: half the interquartile range, over the distance from the median to p95.
_HALF_IQR_PER_TAIL = 0.41


class Interval(NamedTuple):
    low: float = 0.0
    value: float = 0.0
    high: float = 0.0

    def times(self, factor: float) -> "Interval":
        return Interval(self.low * factor, self.value * factor, self.high * factor)

    def plus(self, other: "Interval") -> "Interval":
        """Add two intervals. Their margins add in full, since one run's calls share the machine's noise."""
        return Interval(self.low + other.low, self.value + other.value, self.high + other.high)


class Estimate(NamedTuple):
    """This describes a time by three statistics, each of which detects a different kind of slowdown.

    A ``Change`` holds one for each run, and is significant if the intervals of any statistic do not overlap.
    """

    mean: Interval = Interval()
    """This mean omits the slowest and the fastest tenth. It detects a change in some of the calls."""
    quartile: Interval = Interval()
    """This is the lower quartile. Noise only adds time, so it detects a change in all calls despite that."""
    recurring: Interval = Interval()
    """This is the mean of all but the two slowest calls. It detects rare work, such as checkpointing.

    Its bounds come from single calls and are wide, so that one or two pauses never count as a change.
    """
    shown: float = 0
    """This is the plain mean of the steady calls, as ``report`` shows. The others only give the verdict."""

    def times(self, factor: float) -> "Estimate":
        return Estimate(
            self.mean.times(factor),
            self.quartile.times(factor),
            self.recurring.times(factor),
            self.shown * factor,
        )


def around(value: float, margin: float = 0) -> Estimate:
    """Return an estimate in which every statistic is ``value``, plus or minus ``margin``."""
    interval = Interval(value - margin, value, value + margin)
    return Estimate(interval, interval, interval, value)


def summed(estimates: Iterable[Estimate]) -> Estimate:
    total = Estimate()
    for each in estimates:
        total = Estimate(
            mean=total.mean.plus(each.mean),
            quartile=total.quartile.plus(each.quartile),
            recurring=total.recurring.plus(each.recurring),
            shown=total.shown + each.shown,
        )
    return total


def by_mean(row: Row) -> Estimate:
    """Estimate the time of one call from the row's mean, for a record that has no samples."""
    mean, spread = row.steady_ms / max(row.count, 1), 0.0
    if row.median_ms and row.p95_ms and row.steady_count > 1:
        spread = _HALF_IQR_PER_TAIL * max(row.p95_ms / row.median_ms - 1, 0)
    return around(mean, mean * spread)


def by_samples(row: Row) -> Estimate:
    """Estimate the time of one call from the row's samples."""
    mean = row.steady_ms / max(row.count, 1)
    samples = row.samples_ms or (mean,)
    if len(samples) < _FEWEST_CALLS:
        few = Interval(samples[0] / _MARGIN_OF_FEW, statistics.median(samples), samples[-1] * _MARGIN_OF_FEW)
        return Estimate(few, few, few, mean)
    return Estimate(_trimmed_mean(samples), _lower_quartile(samples), _recurring(row), mean)


def _recurring(row: Row) -> Interval:
    third, second, slowest = (*row.samples_ms, *row.slowest_ms)[-3:]
    mean = max(row.total_ms - row.first_ms - second - slowest, 0) / (row.steady_count - 2)
    return Interval(third, mean, 2 * second)


def _trimmed_mean(samples: tuple[float, ...]) -> Interval:
    """Return the trimmed mean, with an interval from Yuen's standard error.

    Consecutive calls are not independent, so the error counts the samples and not all calls.
    """
    cut = math.ceil(len(samples) * _TRIMMED)
    kept = samples[cut:-cut]
    clamped = [min(max(sample, kept[0]), kept[-1]) for sample in samples]
    centre, mean = statistics.fmean(clamped), statistics.fmean(kept)
    error = math.sqrt(sum((each - centre) ** 2 for each in clamped) / (len(kept) * (len(kept) - 1)))
    return Interval(mean - Z * error, mean, mean + Z * error)


def _lower_quartile(samples: tuple[float, ...]) -> Interval:
    """Return the lower quartile, with an interval from order statistics, which assumes no distribution."""
    rank, margin = (len(samples) - 1) / 4, Z * math.sqrt(len(samples) * 3 / 16)
    low, high = max(math.floor(rank - margin), 0), min(math.ceil(rank + margin), len(samples) - 1)
    return Interval(samples[low], samples[round(rank)], samples[high])
