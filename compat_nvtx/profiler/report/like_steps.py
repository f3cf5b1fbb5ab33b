"""Pair up similar steps of two runs, so that steps of varying length can be compared."""

import bisect
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...kinds import RangePath
from ..record.rows import Row
from ..record.step_log import Step
from .estimates import Interval, Z

_FEWEST_PAIRS = 8
"""With fewer pairs, even the lowest and highest ratios do not bound the median with 99% confidence."""


class PairedTimes(NamedTuple):
    before: float
    after: float
    """These two are means over the paired steps."""
    ratio: Interval
    """This is the median of the pairs' ratios. Its interval narrows as the pairs grow in number."""


class LikeSteps:
    """This pairs each steady step of run B with a step of run A that has similar ranges and input sizes.

    It prefers the step with the same number, and then the nearest in size. ``Comparison`` judges by the
    ratios within the pairs, so that batches of different sizes do not look like noise.
    """

    def __init__(self, before: Sequence[Step], after: Sequence[Step]) -> None:
        batches = [[(step.number, step.inputs) for step in log] for log in (before, after)]
        self._are_batches_the_same = batches[0] == batches[1]
        before, after = ([step for step in log if step.is_steady] for log in (before, after))
        self.inputs_vary = len({step.inputs for step in (*before, *after)}) > 1
        in_a, in_b = ({each.path for step in log for each in step.ranges} for log in (before, after))

        def layout(step: Step) -> object:
            paths, inputs = step.layout()
            return paths & in_a & in_b, inputs

        by_number, by_layout = {step.number: step for step in before}, defaultdict[object, list[Step]](list)
        for step in sorted(before, key=_size):
            by_layout[layout(step)].append(step)
        self.pairs: list[tuple[Step, Step]] = []
        for step in after:
            alike, twin = by_layout[layout(step)], by_number.get(step.number)
            index = bisect.bisect(alike, _size(step), key=_size)
            nearest = sorted(
                alike[max(index - 1, 0) : index + 1], key=lambda each: abs(_size(each)[0] - _size(step)[0])
            )
            for other in [twin, *nearest] if twin and layout(twin) == layout(step) else nearest:
                if other.has_sizes_like(step):
                    self.pairs.append((other, step))
                    break
        self.paths = in_a & in_b

    def of_steps(self) -> PairedTimes | None:
        return self._paired(lambda step: step.ms)

    def of_ranges(self, paths: Sequence[RangePath]) -> PairedTimes | None:
        """Return the paired times of these ranges, or None unless both logs have them, as top-level ones."""
        if not self.paths.issuperset(paths):
            return None
        return self._paired(lambda step: step.ms_in(set(paths)))

    def of_calls(self, before: Sequence[Row], after: Sequence[Row]) -> PairedTimes | None:
        """Pair inner ranges' calls in order of duration: with the same batches, the n-th longest match."""
        if not (self.inputs_vary and self._are_batches_the_same):
            return None
        if len({(row.count, len(row.samples_ms)) for row in (*before, *after)}) != 1:
            return None
        in_a, in_b = (
            map(sum, zip(*(row.samples_ms for row in rows), strict=True)) for rows in (before, after)
        )
        return _of_pairs(list(zip(in_a, in_b, strict=True)))

    def _paired(self, time_of: Callable[[Step], float]) -> PairedTimes | None:
        return _of_pairs([(time_of(before), time_of(after)) for before, after in self.pairs])


def _of_pairs(times: Sequence[tuple[float, float]]) -> PairedTimes | None:
    ratios = sorted(after / before for before, after in times if before)
    if len(ratios) < _FEWEST_PAIRS:
        return None
    rank = max(math.floor((len(ratios) - Z * math.sqrt(len(ratios))) / 2), 0)
    before, after = map(statistics.fmean, zip(*times, strict=True))
    return PairedTimes(before, after, Interval(ratios[rank], statistics.median(ratios), ratios[-rank - 1]))


def _size(step: Step) -> tuple[int, int]:
    return sum(step.inputs), step.number
