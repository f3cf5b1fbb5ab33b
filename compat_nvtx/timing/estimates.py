"""What a row's calls say about its time, in ways that a pause or a busy machine does not move."""

import math
import statistics
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .rows import Row

_Z = 2.58  # for an interval of 99%
_TRIMMED = 0.1
_FEWEST_CALLS, _MARGIN_OF_FEW = 5, 1.25
# For a normal distribution: half the interquartile range, over the distance from the median to p95.
_HALF_IQR_PER_TAIL = 0.41


class Interval(NamedTuple):
    low: float = 0.0
    value: float = 0.0
    high: float = 0.0

    def times(self, factor: float) -> "Interval":
        return Interval(*(each * factor for each in self))


class Estimate(NamedTuple):
    mean: Interval = Interval()
    """Without the slowest and the quickest tenth. It sees a change in some of the calls."""
    quartile: Interval = Interval()
    """The lower one. A busy machine only adds time, so this sees a change in all calls through much noise."""
    recurring: Interval = Interval()
    """The mean of all but the two slowest calls. It sees rare work, such as a checkpoint's.

    Its bounds are of single calls: one side is slower if three of its calls take twice as long as any but
    one of the other's.
    """

    def times(self, factor: float) -> "Estimate":
        return Estimate(*(each.times(factor) for each in self))

    def at_pace(self, slowness: "Slowness") -> "Estimate":
        return Estimate(*(each.times(1 / factor) for each, factor in zip(self, slowness, strict=True)))


Slowness = tuple[float, ...]
"""How much longer the machine took in one run than in another, by each statistic."""


def slowness(pace: tuple[Row, Row], rows: Sequence[tuple[Row, Row]]) -> Slowness:
    """What both the fixed work and the typical row show, since either alone can change for other reasons."""

    def ratios(pair: tuple[Row, Row]) -> list[float]:
        before, after = (of_one_call(row, has_samples=True) for row in pair)
        return [
            two.value / one.value if one.value and two.value else 1
            for one, two in zip(before, after, strict=True)
        ]

    typical = map(statistics.median, zip(*map(ratios, rows), strict=True))
    mean, quartile, _ = (statistics.median([1, *both]) for both in zip(ratios(pace), typical, strict=True))
    return mean, quartile, mean


def exactly(value: float) -> Estimate:
    return Estimate(*[Interval(value, value, value)] * 3)


def summed(estimates: Iterable[Estimate]) -> Estimate:
    """The margins add up too, since the calls of one run have met the same machine."""
    sides = zip(Estimate(), *estimates, strict=True)
    return Estimate(*(Interval(*map(sum, zip(*intervals, strict=True))) for intervals in sides))


def of_one_call(row: Row, *, has_samples: bool) -> Estimate:
    """``has_samples`` is false for files before version 3, which are judged by their mean."""
    mean, samples = (row.steady_ms or 0) / max(row.count, 1), row.samples_ms
    if not has_samples:
        is_known = row.median_ms and row.p95_ms and row.count - row.first_count > 1
        spread = _HALF_IQR_PER_TAIL * max((row.p95_ms or 0) / (row.median_ms or 1) - 1, 0) if is_known else 0
        return Estimate(*[Interval(mean * (1 - spread), mean, mean * (1 + spread))] * 3)
    if len(samples) < _FEWEST_CALLS:
        samples = samples or (mean,)
        few = Interval(samples[0] / _MARGIN_OF_FEW, statistics.median(samples), samples[-1] * _MARGIN_OF_FEW)
        return Estimate(few, few, few)
    return Estimate(_trimmed_mean(samples), _lower_quartile(samples), _recurring(row))


def _recurring(row: Row) -> Interval:
    calls, (third, second, slowest) = row.count - row.first_count, (*row.samples_ms, *row.slowest_ms)[-3:]
    return Interval(third, max(row.total_ms - row.first_ms - second - slowest, 0) / (calls - 2), 2 * second)


def _trimmed_mean(samples: tuple[float, ...]) -> Interval:
    """With Yuen's standard error. Calls in a row are not independent, so only the samples count."""
    cut = math.ceil(len(samples) * _TRIMMED)
    kept = samples[cut:-cut]
    clamped = (*[kept[0]] * cut, *kept, *[kept[-1]] * cut)
    centre, mean = statistics.fmean(clamped), statistics.fmean(kept)
    error = math.sqrt(sum((each - centre) ** 2 for each in clamped) / (len(kept) * (len(kept) - 1)))
    return Interval(mean - _Z * error, mean, mean + _Z * error)


def _lower_quartile(samples: tuple[float, ...]) -> Interval:
    """The interval is by the ranks alone, so it assumes no distribution."""
    rank, margin = (len(samples) - 1) / 4, _Z * math.sqrt(len(samples) * 3 / 16)
    low, high = max(math.floor(rank - margin), 0), min(math.ceil(rank + margin), len(samples) - 1)
    return Interval(samples[low], samples[round(rank)], samples[high])
