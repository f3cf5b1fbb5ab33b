"""Which functions hold the time outside ranges. Samples of the main thread's stack change no graph."""

import dataclasses
import math
import random
import sys
from collections import Counter
from types import CodeType, FrameType

from ....compiler.dynamo.compile_time import is_compiling
from ....internals.places import is_framework_file, short_file, without_collections
from ....listeners.open_ranges.calls import ThreadState
from ....util import threads
from ...record.rows import Function

MAX_FUNCTIONS = 10
_MEAN_SECONDS = 0.005
# A thread that waits for Python's lock gets it where the other lets go, which is mostly in an op of torch's,
# or after this long. At Python's 5 ms, shorter functions would never be seen.
_SWITCH_SECONDS = 0.0005
_AGAINST_TRUNCATION = 1e-7  # Python keeps whole microseconds

_Place = tuple[CodeType, int]


@dataclasses.dataclass
class _Sampling:
    """One period of sampling. Its thread ends with it."""

    programs_interval: float


class Sampler:
    def __init__(self) -> None:
        self._sampling: _Sampling | None = None
        self._pending: Counter[_Place] = Counter()
        self.clear()

    def start(self, main: ThreadState) -> None:
        if self._sampling is None:
            self._sampling = sampling = _Sampling(programs_interval=sys.getswitchinterval())
            sys.setswitchinterval(min(sampling.programs_interval, _SWITCH_SECONDS))
            threads.start(self._sample, sampling, main, threads.native_identity())

    def stop(self) -> None:
        sampling, self._sampling = self._sampling, None
        if sampling is None or not math.isclose(sys.getswitchinterval(), _SWITCH_SECONDS):
            return  # the program has set another meanwhile
        sys.setswitchinterval(sampling.programs_interval + _AGAINST_TRUNCATION)

    def _sample(self, sampling: "_Sampling", main: ThreadState, identity: int) -> None:
        chance = random.Random(0)  # or the samples could fall in step with the loop
        while True:
            threads.sleep(chance.uniform(0, 2 * _MEAN_SECONDS))
            if self._sampling is not sampling:
                return
            if not (main.open or is_compiling(identity)) and (place := _safely_place_of(identity)):
                self._pending[place] += 1

    def drop(self) -> None:
        """The time since the last ``keep`` is in no timed step."""
        self._pending = Counter()

    def keep(self, *, is_later: bool) -> None:
        if self._pending:
            pending, self._pending = self._pending, Counter()
            kept = self._of_later_steps if is_later else self._of_the_first_step
            kept.update(dict(pending))

    def clear(self) -> None:
        self._of_the_first_step, self._of_later_steps = Counter[_Place](), Counter[_Place]()

    def largest(self) -> tuple[Function, ...]:
        """Each with the line that has the most of its samples."""
        places = Counter(dict(self._of_later_steps or self._of_the_first_step))
        counts, lines = Counter[CodeType](), dict[CodeType, int]()
        for (code, line), count in places.most_common():
            counts[code] += count
            lines.setdefault(code, line)
        return tuple(
            Function(
                getattr(code, "co_qualname", code.co_name),
                short_file(code.co_filename),
                lines[code],
                count,
                count / places.total(),
            )
            for code, count in counts.most_common(MAX_FUNCTIONS)
        )


def _safely_place_of(thread: int) -> _Place | None:
    if sys.version_info[:2] != (3, 11):
        return _place_of(thread)
    with without_collections():
        return _place_of(thread)


def _place_of(thread: int) -> _Place | None:
    """The innermost line that is not torch's, Python's or ours. If there is none, the innermost line."""
    innermost = frame = sys._current_frames().get(thread)
    while frame is not None and _is_framework_frame(frame):
        frame = frame.f_back
    frame = frame or innermost
    return None if frame is None else (frame.f_code, frame.f_lineno or frame.f_code.co_firstlineno)


def _is_framework_frame(frame: FrameType) -> bool:
    """torch makes some of its functions from strings, so those have no file of its own."""
    return is_framework_file(frame.f_code.co_filename) or str(frame.f_globals.get("__name__")).startswith(
        "torch."
    )
