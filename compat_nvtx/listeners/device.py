"""Device time from CUDA events. They are pooled, and read in batches once they are done, so nothing waits."""

import itertools
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ..diagnostics import warn_once

BATCH = 256
# The launch queue holds far fewer, so only a stalled stream gets here; then the oldest is waited for.
MAX_PENDING = 65536


class Track:
    """Events in a row on one stream. It has none if they cannot be timed."""

    __slots__ = ("_cuda", "_free", "events", "stream")

    def __init__(self, cuda: Any, free: defaultdict[object, list[Any]]) -> None:
        self._cuda, self._free = cuda, free
        self.stream: Any = None
        self.events: list[Any] | None = []

    def mark(self) -> None:
        try:
            if self.events is None or self._cuda.is_current_stream_capturing():
                self.events = None
                return
            self.stream = self.stream or self._cuda.current_stream()
            try:  # an event belongs to the device that it was first recorded on
                event = self._free[self.stream.device].pop()
            except IndexError:
                event = self._cuda.Event(enable_timing=True)
            event.record(self.stream)
            self.events.append(event)
        except Exception as error:
            self.events = None
            _warn(error)

    def boundaries(self) -> Iterator[None]:
        return itertools.starmap(self.mark, itertools.repeat(()))


class _Pending(NamedTuple):
    stream: Any
    events: list[Any]
    on_result: Callable[[list[int]], None]
    calls: int


class DeviceTimer:
    """``cuda`` is ``torch.cuda``. ``any_capture`` tells whether some thread is capturing a CUDA graph."""

    def __init__(self, cuda: Any, any_capture: Callable[[], bool]) -> None:
        self.skipped = 0
        """Calls that were not timed, because events cannot be timed during a capture, or CUDA failed."""
        self._cuda = cuda
        self._any_capture = any_capture
        self._free: defaultdict[object, list[Any]] = defaultdict(list)
        self._pending: deque[_Pending] = deque()
        self._calls_pending = 0
        self._next_batch = BATCH
        self._lock = threading.RLock()

    def track(self) -> Track:
        return Track(self._cuda, self._free)

    def start(self) -> Track:
        track = self.track()
        track.mark()
        return track

    def stop(self, track: Track, on_result: Callable[[int], None]) -> None:
        """``on_result`` gets the nanoseconds, some time later."""
        track.mark()
        self.submit(track, lambda stamps: on_result(stamps[1]), calls=1)

    def submit(self, track: Track, on_result: Callable[[list[int]], None], *, calls: int) -> None:
        """``on_result`` gets the nanoseconds from the first event to each, some time later."""
        if not track.events:
            self.skipped += calls
            return
        self._pending.append(_Pending(track.stream, track.events, on_result, calls))
        self._calls_pending += calls
        if self._calls_pending >= self._next_batch:
            self.resolve(wait=False)

    def resolve(self, *, wait: bool) -> None:
        # Asking about any event, from any thread, would ruin a capture.
        if not self._pending or self._any_capture():
            return
        with self._lock:
            for _ in range(len(self._pending)):
                if not self._pending or not self._resolve_oldest(wait or self._calls_pending > MAX_PENDING):
                    break
            self._next_batch = self._calls_pending + BATCH

    def _resolve_oldest(self, wait: bool) -> bool:
        stream, events, on_result, calls = oldest = self._pending.popleft()
        try:
            if wait:
                events[-1].synchronize()
            elif not events[-1].query():
                self._pending.appendleft(oldest)
                return False
            gaps = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
        except Exception as error:
            self.skipped += calls
            _warn(error)
        else:
            self._free[stream.device] += events
            on_result(list(itertools.accumulate((max(round(gap * 1e6), 0) for gap in gaps), initial=0)))
        self._calls_pending -= calls
        return True


def _warn(error: Exception) -> None:
    warn_once("device timing", f"some ranges are not timed, because CUDA failed: {error}")
