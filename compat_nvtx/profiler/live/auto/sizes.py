"""How large a model's inputs are, by the first tensor of each call."""

import math
from collections.abc import Sequence

Shape = tuple[int, ...]


class Sizes:
    """Of the calls with one pattern."""

    def __init__(self, shape: Shape) -> None:
        self.smallest = self.largest = shape
        self.latest = self.calls = self._total = self._timed_calls = self._timed_total = 0
        self._is_latest_timed = False

    def begin_call(self, shape: Sequence[int]) -> None:
        self.latest, self._is_latest_timed = math.prod(shape), self.calls > 0
        self.smallest = min(self.smallest, tuple(shape), key=math.prod)
        self.largest = max(self.largest, tuple(shape), key=math.prod)

    def note_that_latest_is_measured(self) -> None:
        self._is_latest_timed = False

    def end_call(self) -> None:
        """One that never gets here, as for want of memory, is in no mean."""
        self.calls += 1
        self._total += self.latest
        if self._is_latest_timed:
            self._timed_calls += 1
            self._timed_total += self.latest

    @property
    def vary(self) -> bool:
        return math.prod(self.smallest) != math.prod(self.largest)

    @property
    def mean(self) -> float:
        return self._total / self.calls if self.calls else self.latest

    @property
    def mean_of_timed(self) -> float:
        return self._timed_total / self._timed_calls if self._timed_calls else self.mean

    def distance_of(self, size: float) -> float:
        """How far that is from the mean. 0.1 is about a tenth."""
        return abs(math.log(max(size, 1) / max(self.mean, 1)))
