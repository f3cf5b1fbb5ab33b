"""Compare a range's time in two runs, A and B, and decide whether it changed by more than noise."""

import dataclasses
import functools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...kinds import RangePath
from .estimates import Estimate, Interval

_MATTERS = 0.02
"""A slowdown fails the gate only if it is more than this share of the step."""
_SLOWER_IN_MOST = "slower in most steps"
_STANDS_OUT, _WORTH_A_ROW, _MAX_STANDING_OUT = 1.25, 0.2, 5


class Reading(NamedTuple):
    """This holds one statistic of a time, with its confidence interval, for both runs."""

    before: Interval
    after: Interval

    @property
    def rise(self) -> float:
        return self.after.value - self.before.value

    @property
    def ratio(self) -> float:
        return self.after.value / self.before.value if self.before.value else 1

    @property
    def is_significant(self) -> bool:
        return self.after.low > self.before.high or self.before.low > self.after.high


class Readings(NamedTuple):
    """This holds a ``Reading`` for each statistic of an ``Estimate``, and one for the paired steps."""

    mean: Reading
    quartile: Reading
    recurring: Reading
    paired: Reading


@dataclasses.dataclass(eq=False)
class Change:
    """This compares the time of one range, or one group of folded ranges, between runs A and B.

    ``Comparison`` builds a tree of these under the whole step. ``ComparisonView`` shows it, and
    ``regressions`` picks those that fail ``--fail-above``.
    """

    name: str
    path: str
    before: Estimate | None
    after: Estimate | None
    """These two are its time per step in A and in B. Each is None if that run lacks the range."""
    calls_before: float = 1
    calls_after: float = 1
    is_fused: bool = False
    """This is True if, in only one run, some of its work was fused into a mixed row outside it."""
    is_remainder: bool = False
    """This is True if it has no calls of its own to judge by, so only its parent can show a change."""
    inside: list["Change"] = dataclasses.field(default_factory=list)
    members: list["Change"] = dataclasses.field(default_factory=list)
    """A folded group has one of these for each of its ranges."""
    rows: Sequence[RangePath] = ()
    paired: Reading | None = None
    """This compares paired steps (for the step and its top-level ranges) or paired calls (for the rest)."""
    has_rare_work: bool = True
    """This is False if the whole step is unchanged. A few slow calls then only moved from another row."""

    @property
    def readings(self) -> Readings:
        before, after = self.before or Estimate(), self.after or Estimate()
        mean = Reading(before.mean, after.mean)
        recurring = Reading(before.recurring, after.recurring) if self.has_rare_work else mean
        return Readings(mean, Reading(before.quartile, after.quartile), recurring, self.paired or mean)

    @property
    def reading(self) -> Reading:
        """Return the reading to judge by: a significant one if there is any, and otherwise the mean.

        A reading that moves in the same direction as the figures shown is preferred.
        """
        significant = [reading for reading in self.readings if reading.is_significant]
        if not significant:
            return self.readings.mean
        agreeing = [reading for reading in significant if reading.rise * self.rise >= 0] or significant
        return max(agreeing, key=lambda reading: reading.ratio) if self.rise > 0 else agreeing[0]

    @property
    def rise(self) -> float:
        return (self.after or Estimate()).shown - (self.before or Estimate()).shown

    @property
    def ratio(self) -> float | None:
        return (
            self.after.shown / self.before.shown if self.before and self.after and self.before.shown else None
        )

    @property
    def own_rise(self) -> float:
        """Return the rise that is left after subtracting nested rows and the members in ``standing_out``."""
        apart = sum(member.own_rise for member in self.standing_out)
        return self.rise - sum(inner.rise for inner in self.inside) - apart

    @functools.cached_property
    def standing_out(self) -> list["Change"]:
        """Return the members of a folded group that changed unlike the others, and so get their own rows."""
        ratios = [member.reading.ratio for member in self.members if member.ratio]
        usual = statistics.median(ratios or [1])
        changed = [member for member in self.members if member.verdict in ("slower", "faster")]
        unlike = [
            member for member in changed if not 1 / _STANDS_OUT < member.reading.ratio / usual < _STANDS_OUT
        ]
        least = _WORTH_A_ROW * (self.before or Estimate()).shown / max(len(self.members), 1)
        unlike = [
            member for member in unlike if abs(member.rise) > least and member.rise * member.reading.rise > 0
        ]
        return sorted(unlike, key=lambda member: -abs(member.rise))[:_MAX_STANDING_OUT]

    @property
    def verdict(self) -> str:
        if self.before is None:
            return "only in B"
        if self.after is None:
            return "only in A"
        if self.is_fused:
            return "partly fused"
        if not self.reading.is_significant:
            return "within noise"
        if self.reading.rise * self.rise < 0:  # most calls went one way, and a few pulled the mean the other
            paired = self.paired
            return _SLOWER_IN_MOST if paired and paired.is_significant and paired.rise > 0 else "unclear"
        return "slower" if self.reading.rise > 0 else "faster"

    def walk(self) -> Iterator["Change"]:
        yield self
        for inner in self.inside:
            yield from inner.walk()


def regressions(whole: Change, percent: float) -> list[Change]:
    """Return the changes that are significantly slower by over ``percent``, and matter to the step."""
    step = whole.before or Estimate()
    # A few slow calls can also be a busy machine's, so they must weigh on the whole step.
    least_rises = [
        _MATTERS * step.mean.value,
        _MATTERS * step.quartile.value,
        max(_MATTERS, percent / 100) * step.mean.value,
        _MATTERS * step.mean.value,
    ]

    def has_regressed(change: Change, parent: Change) -> bool:
        # A new range may only be a new name for old work, so it counts if its parent has grown by it.
        judge = parent if change.is_remainder or change.before is None else change
        if judge.verdict not in ("slower", _SLOWER_IN_MOST):
            return False
        for judged, own, least in zip(judge.readings, change.readings, least_rises, strict=True):
            is_large = min(judged.rise, own.rise) > max(judged.before.value * percent / 100, least)
            if is_large and judged.after.low > judged.before.high:
                return True
        return False

    found = [
        change
        for parent in whole.walk()
        for group in parent.inside
        for change in (group, *group.members)
        if has_regressed(change, parent)
    ]
    if has_regressed(whole, whole):
        found.append(whole)
    return found
