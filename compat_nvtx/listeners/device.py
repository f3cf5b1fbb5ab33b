"""Device time from CUDA events. They are pooled, and read in batches once they are done, so nothing waits."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ..diagnostics import warn_once

BATCH = 256
# The launch queue holds far fewer, so only a stalled stream gets here; then the oldest is waited for.
MAX_PENDING = 65536

OnResult = Callable[[int], None]


class Started(NamedTuple):
    stream: Any
    event: Any


class DeviceTimer:
    """``cuda`` is ``torch.cuda``. ``any_capture`` tells whether some thread is capturing a CUDA graph."""

    def __init__(self, cuda: Any, any_capture: Callable[[], bool]) -> None:
        self.skipped = 0
        """Calls that were not timed, because events cannot be timed during a capture, or CUDA failed."""
        self._cuda = cuda
        self._any_capture = any_capture
        self._free: defaultdict[object, list[Any]] = defaultdict(list)
        self._pending: deque[tuple[Started, Any, OnResult]] = deque()
        self._next_batch = BATCH
        self._lock = threading.RLock()

    def start(self) -> Started | None:
        try:
            if not self._cuda.is_current_stream_capturing():
                stream = self._cuda.current_stream()
                return Started(stream, self._record(stream))
        except Exception as error:
            _warn(error)
        return None

    def stop(self, started: Started | None, on_result: OnResult) -> None:
        """``on_result`` gets the nanoseconds, some time later."""
        try:
            if started is None or self._cuda.is_current_stream_capturing():
                self.skipped += 1
                return
            self._pending.append((started, self._record(started.stream), on_result))
        except Exception as error:
            self.skipped += 1
            _warn(error)
        if len(self._pending) >= self._next_batch:
            self.resolve(wait=False)

    def _record(self, stream: Any) -> Any:
        try:  # an event belongs to the device that it was first recorded on
            event = self._free[stream.device].pop()
        except IndexError:
            event = self._cuda.Event(enable_timing=True)
        event.record(stream)
        return event

    def resolve(self, *, wait: bool) -> None:
        # Asking about any event, from any thread, would ruin a capture.
        if not self._pending or self._any_capture():
            return
        with self._lock:
            for _ in range(len(self._pending)):
                if not self._pending or not self._resolve_oldest(wait or len(self._pending) > MAX_PENDING):
                    break
            self._next_batch = len(self._pending) + BATCH

    def _resolve_oldest(self, wait: bool) -> bool:
        started, end, on_result = oldest = self._pending.popleft()
        try:
            if wait:
                end.synchronize()
            elif not end.query():
                self._pending.appendleft(oldest)
                return False
            milliseconds = started.event.elapsed_time(end)
        except Exception as error:
            self.skipped += 1
            _warn(error)
        else:
            self._free[started.stream.device] += (started.event, end)
            on_result(max(round(milliseconds * 1e6), 0))
        return True


def _warn(error: Exception) -> None:
    warn_once("device timing", f"some ranges are not timed, because CUDA failed: {error}")
