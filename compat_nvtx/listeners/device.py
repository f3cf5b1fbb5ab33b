"""Device time. Events are read in batches once they are done, so only a report waits for the device."""

import contextlib
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ..internals.cuda import has_started
from ..internals.cuda_graphs import any_capture
from .events import DevicesInUse, Track

BATCH = 256
# The launch queue holds far fewer, so only a stalled stream gets here; then the oldest is waited for.
MAX_PENDING = 65536


class _Pending(NamedTuple):
    track: Track
    on_result: Callable[[list[int]], None]
    calls: int


class DeviceTimer:
    def __init__(self) -> None:
        self.skipped = 0
        """Calls that were not timed, because events cannot be timed during a capture, or CUDA failed."""
        self.unfinished = 0
        """Calls that were given up, because the device did not get to their end."""
        self._devices = DevicesInUse()
        self._pending: deque[_Pending] = deque()
        self._calls_pending = 0
        self._next_batch = BATCH
        self._lock = threading.RLock()

    def start(self, stream: Callable[[], object] | None = None) -> Track | None:
        """For eager code, unless ``stream`` says where the work goes. None if the process uses no device."""
        track = Track()
        try:
            if not (streams := [stream()] if stream else self._devices.streams()):
                return None
            track.begin(streams)
        except Exception as error:
            track.fail(error)
        return track

    def stop(self, track: Track, on_result: Callable[[int], None]) -> None:
        """``on_result`` gets the nanoseconds, some time later."""
        track.mark()
        self.submit(track, lambda stamps: on_result(stamps[1]), calls=1)

    def submit(self, track: Track, on_result: Callable[[list[int]], None], *, calls: int) -> None:
        if track.has_failed:
            self.skipped += calls
            return
        self._pending.append(_Pending(track, on_result, calls))
        self._calls_pending += calls
        if self._calls_pending >= self._next_batch:
            self._read_what_is_done()
            while self._calls_pending > MAX_PENDING and self._wait_for_the_oldest():
                pass

    def wait(self) -> None:
        """Read all that has been submitted so far."""
        left = len(self._pending)
        while left > 0 and (read := self._wait_for_the_oldest()):
            left -= read

    def wait_at_most(self, seconds: float) -> None:
        """Give up whatever is not done by then, such as the work behind a stuck collective."""
        deadline = time.monotonic() + seconds
        while self._may_read() and time.monotonic() < deadline:
            if not self._read_what_is_done():
                time.sleep(0.002)
        with self._lock:
            while self._pending:
                oldest = self._pending.popleft()
                if any_capture() or not self._read(oldest):  # another stream may have got further
                    self.unfinished += oldest.calls
                    self._calls_pending -= oldest.calls

    def _may_read(self) -> bool:
        # Asking about any event, from any thread, would ruin a capture.
        return bool(self._pending) and has_started() and not any_capture()

    def _wait_for_the_oldest(self) -> int:
        """Without the lock, which the report at SIGTERM needs. Returns how many were read."""
        if not self._may_read():
            return 0
        with contextlib.suppress(Exception):  # reading it will fail too, and say why
            for event in self._pending[0].track.last_events():
                event.synchronize()
        return self._read_what_is_done() or 1

    def _read_what_is_done(self) -> int:
        read = 0
        with self._lock:
            for _ in range(len(self._pending) if self._may_read() else 0):
                if not self._pending:
                    break
                if not self._read(oldest := self._pending.popleft()):
                    self._pending.appendleft(oldest)
                    break
                read += 1
            self._next_batch = self._calls_pending + BATCH
        return read

    def _read(self, pending: _Pending) -> bool:
        try:
            if not pending.track.is_done():
                return False
            stamps = pending.track.stamps()
        except Exception as error:
            self.skipped += pending.calls
            pending.track.fail(error)
        else:
            pending.on_result(stamps)
        self._calls_pending -= pending.calls
        return True
