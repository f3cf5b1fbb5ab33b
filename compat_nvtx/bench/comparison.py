"""Two records side by side."""

import dataclasses
import math
from collections.abc import Sequence

from ..errors import InputError
from .results import PerfResult
from .session import SessionData

_ALWAYS_DIFFERENT = ("start", "end")


@dataclasses.dataclass(frozen=True)
class Pair:
    before: PerfResult
    after: PerfResult

    @property
    def name(self) -> str:
        return (
            self.before.name
            if self.before.name == self.after.name
            else f"{self.before.name} -> {self.after.name}"
        )

    @property
    def ratio(self) -> float | None:
        """Of the medians. Above 1 is slower."""
        return self.after.median_seconds / self.before.median_seconds if self.before.median_seconds else None

    @property
    def noise(self) -> float | None:
        """How far the ratio moves when each median moves by half its interquartile range.

        This does not shrink with more samples, as a standard error would: runs differ by more than that.
        """
        if self.ratio is None or self.before.iqr_seconds is None or self.after.iqr_seconds is None:
            return None
        return (
            math.hypot(self.ratio * self.before.iqr_seconds, self.after.iqr_seconds)
            / 2
            / self.before.median_seconds
        )

    @property
    def verdict(self) -> str:
        if self.ratio is None:
            return "no ratio"
        if abs(self.ratio - 1) <= (self.noise or 0):
            return "within noise"
        return "slower" if self.ratio > 1 else "faster"

    def regressed(self, percent: float) -> bool:
        return self.verdict == "slower" and (self.ratio or 0) > 1 + percent / 100


def pair_up(before: Sequence[PerfResult], after: Sequence[PerfResult]) -> list[Pair]:
    """By name; but two records of one result each are compared whatever the names."""
    if len(before) == len(after) == 1:
        return [Pair(before[0], after[0])]
    by_name = {result.name: result for result in after}
    if pairs := [Pair(result, by_name[result.name]) for result in before if result.name in by_name]:
        return pairs
    raise InputError("the two records have no result name in common")


def differences(pairs: Sequence[Pair]) -> list[tuple[str, object, object]]:
    """The fields of the sessions that differ, with both values."""
    names = [field.name for field in dataclasses.fields(SessionData) if field.name not in _ALWAYS_DIFFERENT]
    found = (
        (name, getattr(pair.before.session, name), getattr(pair.after.session, name))
        for pair in pairs
        for name in names
    )
    return [each for each in dict.fromkeys(found) if each[1] != each[2]]
