"""Sample the main thread's stack to find the lines that take the most time. Sampling changes no graph."""

import math
import random
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import NamedTuple

from ....compiler.dynamo.compile_time import is_compiling
from ....internals.places import is_framework_file, is_users_file, short_file, without_collections
from ....kinds import MAX_PATHS, RangePath
from ....listeners.open_ranges.calls import ThreadState, current
from ....util import threads
from ...record.costs import Source
from ...record.step_log import HotLine
from ..disturbances import Disturbances
from ..line_texts import text_if_unedited
from ..step_clock import StepClock

MAX_LINES = 40
_MEAN_SECONDS = 0.005
# A thread that waits for Python's lock gets it where the other lets go, which is mostly in an op of torch's,
# or after this long. At Python's 5 ms, shorter functions would never be seen.
_SWITCH_SECONDS = 0.0005
_AGAINST_TRUNCATION = 1e-7  # Python keeps whole microseconds
_PACKAGE = f"{__name__.partition('.')[0]}."


class _Line(NamedTuple):
    code: CodeType
    number: int

    def source(self) -> Source:
        file = self.code.co_filename
        return Source(f"{short_file(file)}:{self.number}", text_if_unedited(file, self.number))


class _Sample(NamedTuple):
    path: RangePath
    innermost: _Line
    """This is the innermost line outside torch, the standard library and this package."""
    users: _Line
    """This is the innermost line that is also outside all installed packages."""


class Sampler:
    """Samples the main thread's current range and line every few milliseconds, from a background thread.

    Each sample is weighted by the time since the previous one, so a long call that holds the GIL counts
    fully.
    """

    def __init__(self, clock: StepClock, disturbances: Disturbances) -> None:
        self._clock, self._disturbances = clock, disturbances
        self._running: object | None = None
        self._programs_interval = 0.0
        self._times = Counter[_Sample]()

    def restart(self) -> None:
        self._times = Counter()
        self.follow_the_clock()

    def follow_the_clock(self) -> None:
        """Sample while the steps are timed, and only then."""
        if not self._clock.is_timing:
            self.stop()
        elif self._running is None:
            self._running, self._programs_interval = object(), sys.getswitchinterval()
            sys.setswitchinterval(min(self._programs_interval, _SWITCH_SECONDS))
            threads.start(self._sample, self._running, current.thread, threads.native_identity())

    def stop(self) -> None:
        running, self._running = self._running, None
        # The program may have set another interval meanwhile.
        if running is not None and math.isclose(sys.getswitchinterval(), _SWITCH_SECONDS):
            sys.setswitchinterval(self._programs_interval + _AGAINST_TRUNCATION)

    def _sample(self, running: object, main: ThreadState, identity: int) -> None:
        chance, now = random.Random(0), perf_counter_ns()  # or the samples could fall in step with the loop
        while self._running is running:
            threads.sleep(chance.uniform(0, 2 * _MEAN_SECONDS))
            before, now = max(now, self._disturbances.paused_until), perf_counter_ns()
            if before < now and not is_compiling(identity) and (sample := _safely_sample(main, identity)):
                if len(self._times) < MAX_PATHS or sample in self._times:
                    self._times[sample] += int(now - before)

    def hot_lines(self, shown: Mapping[RangePath, RangePath]) -> tuple[HotLine, ...]:
        """Return the user's slowest lines, each with the library line that takes most of its time."""
        by_users_line = defaultdict[tuple[RangePath, _Line], Counter[_Line]](Counter)
        for sample, time in dict(self._times).items():
            by_users_line[shown.get(sample.path, sample.path), sample.users][sample.innermost] += time
        found = []
        for (path, users), lines in sorted(by_users_line.items(), key=lambda pair: -pair[1].total())[
            :MAX_LINES
        ]:
            line = max(lines, key=lines.__getitem__)
            function = getattr(users.code, "co_qualname", users.code.co_name)
            caller = None if line == users else users.source()
            found.append(HotLine(path, lines.total() / 1e6, function, line.source(), caller))
        return tuple(found)


def _safely_sample(main: ThreadState, thread: int) -> _Sample | None:
    if sys.version_info[:2] != (3, 11):
        return _sample_of(main, thread)
    with without_collections():
        return _sample_of(main, thread)


def _sample_of(main: ThreadState, thread: int) -> _Sample | None:
    """Return the thread's range and line, or None while it runs our own code or compiled code."""
    frame = sys._current_frames().get(thread)
    call = next(reversed(list(main.open)), None)
    totals = call and call.totals
    if frame is None or _module_of(frame).startswith(_PACKAGE) or (call is not None and totals is None):
        return None
    innermost = None
    while frame is not None:
        file = frame.f_code.co_filename
        # torch makes some of its functions from strings, so those have no file of its own.
        if not (
            is_framework_file(file) or _module_of(frame).startswith("torch.") or "torchinductor_" in file
        ):
            line = _Line(frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno)
            innermost = innermost or line
            if is_users_file(file):
                return _Sample(totals.path if totals else (), innermost, line)
        frame = frame.f_back
    return innermost and _Sample(totals.path if totals else (), innermost, innermost)


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
