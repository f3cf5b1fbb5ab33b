"""Define the raw facts that a run logs about its steps and its wall time."""

import dataclasses
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Collection

from ...kinds import RangePath
from .costs import Source

LIKE = 0.1
"""Two sizes, or two counts of FLOPs, are alike if they differ by less than this share."""


@dataclasses.dataclass(frozen=True)
class RangeTime:
    path: RangePath
    ms: float


@dataclasses.dataclass(frozen=True)
class Step:
    """This is one entry of the step log. It leaves out any evaluation and rollouts during the step."""

    number: int
    ms: float
    is_steady: bool = True
    """This is False for the warm-up, and for a step that compiled, was profiled or did not finish."""
    ranges: tuple[RangeTime, ...] = ()
    """These are the step's outermost ranges."""
    inputs: tuple[int, ...] = ()
    """These are the dimensions of all tensors that its models were given, each summed over the calls."""
    calls: tuple[int, ...] = ()
    """For each of ``inputs``, this is the number of those calls.

    It is empty if each model was called once.
    """

    def mean_inputs(self) -> tuple[float, ...]:
        """Return the dimensions in the mean call of each model."""
        calls = self.calls or itertools.repeat(1)
        return tuple(size / max(count, 1) for size, count in zip(self.inputs, calls, strict=False))

    def ms_in(self, paths: Collection[RangePath]) -> float:
        return sum(self._ms_by_path.get(path, 0) for path in paths)

    @functools.cached_property
    def _ms_by_path(self) -> dict[RangePath, float]:
        found = defaultdict[RangePath, float](float)
        for each in self.ranges:
            found[each.path] += each.ms
        return found

    def layout(self) -> tuple[frozenset[RangePath], int]:
        """Return what two steps must share before their sizes can be compared."""
        return frozenset(each.path for each in self.ranges), len(self.inputs)

    def has_sizes_like(self, other: "Step") -> bool:
        pairs = zip(self.inputs, other.inputs, strict=True)
        return all(math.isclose(mine, theirs, rel_tol=LIKE) for mine, theirs in pairs)

    def is_like(self, other: "Step") -> bool:
        return self.layout() == other.layout() and self.has_sizes_like(other)


@dataclasses.dataclass(frozen=True)
class WallTime:
    """This splits the run's wall time on the host into parts that add up to the whole."""

    start_up_ms: float
    compiling_ms: float
    steps_ms: float
    evaluation_ms: float
    rollouts_ms: float
    """This is the time of calls in training mode without gradients, as an RL loop makes."""
    rest_ms: float
    profiler_ms: float

    @property
    def total_ms(self) -> float:
        return float(sum(dataclasses.astuple(self)))


@dataclasses.dataclass(frozen=True)
class Overhead:
    """This is the time that timing adds to an unprofiled step, and to a range. Both are lower bounds."""

    step_ms: float
    range_ms: float


@dataclasses.dataclass(frozen=True)
class HotLine:
    """This is a source line at which stack samples found the main thread, with the time spent there."""

    path: RangePath
    """This is the innermost open range. It is empty outside all ranges."""
    ms: float
    function: str
    source: Source
    caller: Source | None = None
    """If ``source`` is in a library, this is the user's own line that led there."""

    def sources(self) -> tuple[Source, ...]:
        return (self.source,) if self.caller is None else (self.caller, self.source)


@dataclasses.dataclass(frozen=True)
class Generation:
    """These are the latencies of a language model that generates tokens."""

    first_token_ms: float
    later_token_ms: float
    is_first_cold: bool
    """This is True if each prompt was the model's warm-up call, or was profiled."""
