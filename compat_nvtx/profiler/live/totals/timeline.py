"""Keep the latest calls for a trace file."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Protocol

from ....settings import FILE_VARIABLES

# A call takes up to 150 bytes. More are kept when a trace file is asked for.
MAX_CALLS = 20_000
MAX_CALLS_FOR_FILE = 1_000_000

TimedCall = tuple[str, int, int, int | None, int | None]
"""The fields are name, start, end, thread (None if it may overlap others) and device nanoseconds."""


class Packed(Protocol):
    """This holds the calls of one run of compiled code, which are expanded only when they are needed."""

    size: int

    def calls(self) -> Iterable[TimedCall]: ...


class Timeline:
    """This is a bounded buffer of the latest eager and compiled calls."""

    __slots__ = ("_packed_size", "_runs", "calls", "limit")

    def __init__(self) -> None:
        self.limit = MAX_CALLS_FOR_FILE if os.environ.get(FILE_VARIABLES["trace"]) else MAX_CALLS
        self.calls: deque[TimedCall] = deque(maxlen=self.limit)
        self._runs: deque[Packed] = deque()
        self._packed_size = 0

    def add_runs(self, runs: list[Packed]) -> None:
        """Add runs of compiled code and drop the oldest. The caller must hold the tree's lock."""
        self._runs += runs
        self._packed_size += sum(run.size for run in runs)
        while self._runs and self._packed_size - self._runs[0].size >= self.limit:
            self._packed_size -= self._runs.popleft().size

    def latest(self, limit: int) -> list[TimedCall]:
        """Return up to ``limit`` calls sorted by start time, outermost first. Any thread may call this."""
        runs, size = deque[Packed](), 0
        for run in reversed(self._runs.copy()):
            if size >= limit:
                break
            runs.appendleft(run)
            size += run.size
        # Like the eager calls, those of a run are in the order in which they ended.
        calls = [*deque(self.calls.copy(), limit), *(call for run in runs for call in run.calls())]
        kept = sorted(calls, key=lambda call: call[2])[-limit:]
        kept.reverse()  # so that of two calls with the same times, the outer comes first
        return list(_without_false_nesting(sorted(kept, key=lambda call: (call[1], -call[2]))))

    def clear(self) -> None:
        self.calls.clear()
        self._runs.clear()
        self._packed_size = 0

    def __bool__(self) -> bool:
        return bool(self.calls or self._runs)


def _without_false_nesting(calls: Iterable[TimedCall]) -> Iterator[TimedCall]:
    """Clear the thread of each call that overlaps an earlier one without nesting, as async tasks can."""
    ends: defaultdict[int | None, list[int]] = defaultdict(list)
    for name, start, end, thread, on_device in calls:
        around = ends[thread]
        while around and around[-1] <= start:
            around.pop()
        if nests := not around or end <= around[-1]:
            around.append(end)
        yield name, start, end, thread if nests else None, on_device
