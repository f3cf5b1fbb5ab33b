"""Log each step in bounded memory: exact sums over all steps, and the details of a sample of them."""

import operator
from collections import Counter, deque
from collections.abc import Collection
from typing import Literal, NamedTuple

from ...kinds import RangePath

MAX_LOGGED = 1024
_NEARLY_ALL = 0.9
_GOLDEN_RATIO = (5**0.5 - 1) / 2
"""Multiples of this spread evenly modulo 1, so sampling by them does not alias with periodic work."""


class Activity(NamedTuple):
    """A model's calls in eval mode or without gradients. None stands for training and all other work."""

    model: str
    mode: Literal["eval", "eval with gradients", "no gradients"]


class StepPart:
    """The times and input sizes of one activity in one step. Times are in nanoseconds."""

    __slots__ = ("calls", "host", "inputs", "merged_into", "ranges", "time")

    def __init__(self) -> None:
        self.host = 0
        self.time = 0
        """This is the device time if a device is timed, and otherwise the host time."""
        self.ranges: dict[RangePath, int] = {}
        self.inputs: dict[str, tuple[int, ...]] = {}
        self.calls: dict[str, int] = {}
        """This counts each model's calls whose sizes are summed in ``inputs``."""
        self.merged_into: StepPart | None = None
        """Device times arrive late, so after a merge they are forwarded to this part."""

    def add_range(self, path: RangePath, time: int) -> None:
        ranges = (self.merged_into or self).ranges
        ranges[path] = ranges.get(path, 0) + time

    def add_inputs(self, model: str, sizes: tuple[int, ...]) -> None:
        if (so_far := self.inputs.get(model)) is not None and len(so_far) == len(sizes):
            self.inputs[model] = tuple(map(operator.add, so_far, sizes))
            self.calls[model] += 1
        else:
            self.inputs[model], self.calls[model] = sizes, 1

    def merge_into(self, other: "StepPart") -> None:
        self.merged_into = other
        other.host += self.host
        other.time += self.time
        for path, time in self.ranges.items():
            other.add_range(path, time)


class LoggedStep:
    """The measurements of one step, which ``StepClock`` and the timer fill in as it runs."""

    is_timed = is_profiled = is_on_device = False
    is_disturbed = False
    """This is True if torch compiled during the step, or if it is unfinished or only partly timed."""
    awaited = 0
    """This counts the laps whose device time has not arrived yet."""
    compiling = overhead = 0
    compiling_outside = 0
    """This is the part of ``compiling`` during which no range was open."""
    level: int | None = None
    """This is the memory in use at the start of the step, in bytes."""
    highest = 0

    def __init__(self, number: int) -> None:
        self.number = number
        self.parts: dict[Activity | Literal["loading"] | None, StepPart] = {}
        self.seen_by: set[Profile | None] = set()
        """These are the recordings that its outermost ranges ran under. None stands for unprofiled."""

    @property
    def is_steady(self) -> bool:
        return self.number > 0 and not (self.is_profiled or self.is_disturbed or self.awaited)

    def parts_without(self, apart: Collection[Activity]) -> list[StepPart]:
        return [part for activity, part in self.parts.copy().items() if activity not in apart]

    def has_only(self, apart: Collection[Activity]) -> bool:
        """Return whether the step holds only activities in ``apart``, such as a final evaluation."""
        others = self.parts_without(apart)
        return len(others) < len(self.parts) and not any(part.ranges for part in others)


class Profile:
    """The steps in which ranges ran under one recording of costs."""

    def __init__(self) -> None:
        self.steps: list[LoggedStep] = []

    def has_whole_steps(self) -> bool:
        """Return whether there are steps, and all their outermost ranges ran under this recording."""
        return bool(self.steps) and all(step.seen_by == {self} for step in self.steps)


class StepSums:
    """Exact totals over all steps. The counters are keyed by activity, like ``LoggedStep.parts``."""

    def __init__(self) -> None:
        self.count = self.steady_count = self.on_device = self.compiling = self.steady_overhead = 0
        self.host, self.time, self.steady_time = Counter[object](), Counter[object](), Counter[object]()
        self.steps_with = Counter[object]()

    def add(self, step: LoggedStep) -> None:
        is_steady = step.is_steady
        self.count += not step.awaited
        self.on_device += step.is_on_device
        self.compiling += step.compiling
        if is_steady:
            self.steady_count += 1
            self.steady_overhead += step.overhead
        for activity, part in step.parts.copy().items():
            self.steps_with[activity] += 1
            self.host[activity] += part.host
            self.time[activity] += part.time
            if is_steady:
                self.steady_time[activity] += part.time

    def apart(self) -> set[Activity]:
        """Return the activities that many steps lack, and that so do not count as part of a training step.

        A teacher or a reference model runs in nearly every step, and so does count.
        """
        enough = max(_NEARLY_ALL * (self.count - 1), 2)  # the last step may hold only an evaluation
        return {
            each for each, steps in self.steps_with.items() if isinstance(each, Activity) and steps < enough
        }


class StepLog:
    """A session's finished steps: sums over all of them, and a bounded sample of individual ones.

    A step waits in ``recent`` until its device times have arrived. It is then added to the sums, and kept if
    it was profiled or is in the sample. The sample depends only on the steps' numbers, so two runs, or two
    ranks, keep the same steps.
    """

    def __init__(self) -> None:
        self.sums = StepSums()
        self.recent: deque[LoggedStep] = deque()
        self.kept: list[LoggedStep] = []
        self._share_kept = 1.0

    def add(self, step: LoggedStep) -> None:
        recent = self.recent
        recent.append(step)
        # The latest step stays, since the wait for a loader that is used up is still added to it.
        while len(recent) > 1 and (not recent[0].awaited or len(recent) > 4 * MAX_LOGGED):
            self.sums.add(done := recent.popleft())
            if done.is_profiled or self._is_in_the_sample(done):
                self.kept.append(done)
        if len(self.kept) > MAX_LOGGED:
            self._share_kept /= 2
            profiled = [step for step in self.kept if step.is_profiled][: MAX_LOGGED // 16]
            self.kept = [step for step in self.kept if self._is_in_the_sample(step) or step in profiled]

    def _is_in_the_sample(self, step: LoggedStep) -> bool:
        return step.number * _GOLDEN_RATIO % 1 < self._share_kept
