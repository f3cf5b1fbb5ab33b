"""Record which range created each autograd node. Only sequence numbers are stored, never the nodes."""

import bisect
import operator
import sys
from collections import Counter, deque
from collections.abc import Iterator

import torch

from ...internals.autograd_graph import LOSS, current_pass, is_in_a_checkpoint, next_number
from ...internals.fallbacks import warning_on_failure
from ...internals.flags import is_symbolic
from ...internals.profiler import is_on as is_profiling
from ...settings import SETTINGS
from ...util.diagnostics import warn_once
from ...util.weak import WeakTable
from ..nvtx.events import tool
from ..open_ranges.calls import Call, SplitCall, ThreadState, current
from ..open_ranges.emitter import Emitter
from ..open_ranges.registry import Listener, Priority
from ..open_ranges.runs import Run
from ..stacked import PROTON

MAX_INTERVALS = 65536
_MAX_THREADS = 64
_SAME_NUMBERS = "several threads have made autograd nodes with the same numbers, as under DataParallel"
_END = operator.attrgetter("end")


class ForwardInterval:
    """The autograd sequence numbers, ``start`` up to ``end``, created in one piece of a range's call."""

    __slots__ = ("emitter", "end", "in_checkpoint", "is_freed", "parent", "pieces", "start")

    def __init__(self, start: int, end: int, emitter: Emitter, pieces: SplitCall | None) -> None:
        self.start, self.end, self.emitter, self.pieces = start, end, emitter, pieces
        self.parent: ForwardInterval | None = None
        self.in_checkpoint = is_in_a_checkpoint()
        self.is_freed = False
        """This is true once a backward pass has freed part of the interval's graph."""

    def path(self) -> tuple["ForwardInterval", ...]:
        """Return the enclosing intervals and this one, outermost first."""
        found, interval = [self], self.parent
        while interval is not None:
            found.append(interval)
            interval = interval.parent
        return tuple(reversed(found))


class _Log:
    """The recent forward intervals of one thread, searchable by sequence number."""

    def __init__(self) -> None:
        self.intervals: list[ForwardInterval] = []
        """The intervals are kept in the order in which they ended."""
        self.outermost: list[ForwardInterval] = []
        self.forgotten = 0
        self.is_autograds = current_pass() != -1
        """A thread counts as an autograd thread if its first logged range ran in a backward pass."""

    def add(self, interval: ForwardInterval) -> None:
        while self.outermost and self.outermost[-1].start >= interval.start:
            self.outermost.pop().parent = interval
        self.outermost.append(interval)
        self.intervals.append(interval)
        if len(self.intervals) > MAX_INTERVALS:
            self.intervals = self.intervals[MAX_INTERVALS // 2 :]
            self.forgotten = self.intervals[0].start
            self.outermost = [each for each in self.outermost if each.end > self.forgotten]

    def find(self, number: int) -> ForwardInterval | None:
        """Return the innermost interval that contains the sequence number, or None."""
        intervals = self.intervals
        index = bisect.bisect_right(intervals, number, key=_END)
        found = intervals[index] if index < len(intervals) else None
        while found is not None and found.start > number:
            found = found.parent
        return found


_by_thread = WeakTable[ThreadState, _Log]()
_logs: deque[_Log] = deque(maxlen=_MAX_THREADS)
"""The logs of the most recent threads are kept here, so that they outlive their threads."""


def is_wanted(is_timed: bool) -> bool:
    """Return whether backward ranges are enabled and a timer or profiler would receive them."""
    return SETTINGS.backward and (is_timed or tool.attached or is_profiling() or PROTON in sys.modules)


class ForwardLogger(Listener):
    """The listener that logs the autograd sequence numbers at which each range opens and closes."""

    priority = Priority.AUTOGRAD_NODES

    def is_listening(self, is_timed: bool) -> bool:
        return is_wanted(is_timed)

    def open(self, call: Call) -> None:
        call.first_node = next_number()

    def close(self, call: Call) -> None:
        start, call.first_node = call.first_node, None
        # Each thread numbers its own nodes, and other tasks' nodes can lie among those of a span.
        if (
            start == (end := next_number())
            or start is None
            or call.is_span
            or call.thread is not current.thread
        ):
            return
        if (log := _by_thread.get(call.thread)) is None:
            _logs.append(log := _by_thread.setdefault(call.thread, _Log()))
        with warning_on_failure("backward", LOSS):
            log.add(ForwardInterval(start, end, call.emitter, call.pieces))

    def follow(self, run: Run) -> Iterator[object] | None:
        """Follow a compiled run only if autograd records its ops one by one, as in eager mode."""
        is_recorded = run.script.records_gradients and torch.is_grad_enabled() and not is_symbolic()
        return super().follow(run) if is_recorded else None


def intervals_of(numbers: list[int]) -> list[ForwardInterval | None]:
    """Return the forward interval of each node in a backward pass that this thread starts, root first.

    Each thread numbers its nodes from 0, and a node does not record its thread. So a graph is assumed to
    belong to this thread, unless its root has a number that this thread has not reached. Nodes that share a
    number, as those of ``DataParallel``'s replicas do, cannot be told apart and get no interval.
    """
    nodes_with, own = Counter(numbers), _by_thread.get(current.thread)
    is_own = not numbers or numbers[0] < next_number()
    # Besides ours, a graph can have the nodes that autograd's threads have made in an earlier pass.
    others = [log for log in _logs.copy() if log is not own and (log.is_autograds or not is_own)]

    def find(number: int) -> ForwardInterval | None:
        if nodes_with[number] > 1:
            _warn(_SAME_NUMBERS)
            return None
        if is_own and own is not None and number < own.forgotten:
            _warn(f"more than {MAX_INTERVALS // 2:,} ranges lie between them and their forward pass")
            return None
        mine = own.find(number) if own and is_own else None
        found = [each for log in others if (each := log.find(number)) and not each.is_freed]
        if not found:
            return mine
        if mine and not mine.is_freed:
            found.append(mine)
        if len({tuple(interval.emitter.name for interval in each.path()) for each in found}) > 1:
            _warn(_SAME_NUMBERS)
            return None
        return found[-1]

    return [find(number) for number in numbers]


def has_any() -> bool:
    return bool(_logs)


def _warn(reason: str) -> None:
    warn_once(reason, f"some eager backward ranges are missing, because {reason}")
