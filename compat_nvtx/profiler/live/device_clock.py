"""Device time. Events are read in batches once they are done, so only a report waits for the device."""

import time
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from ...internals.cuda import has_started
from ...listeners.device.captures import any_capture, current_capture, reading
from ...listeners.device.tracks import DevicesInUse, EventTrack
from ...util.signals import ignoring
from .other_devices import untimed_device

BATCH = 256
# The launch queue holds far fewer, so only a stalled stream gets here; then the oldest is waited for.
MAX_PENDING = 65536
SECONDS_AT_EXIT = 3
_SECONDS_BETWEEN_LOOKS = 0.0005


class _Pending(NamedTuple):
    track: EventTrack
    on_result: Callable[[list[int]], None]
    calls: int


class DeviceClock:
    def __init__(self, *, is_on: bool = True) -> None:
        self.is_on = is_on
        """Whether it records events. Without them, ranges have the CPU's clock."""
        self.skipped = 0
        """Calls that were not timed, because events cannot be timed during a capture, or CUDA failed."""
        self.unfinished = 0
        """Calls that were given up, because the device did not get to their end."""
        self._devices = DevicesInUse()
        self._pending: deque[_Pending] = deque()
        self._calls_pending = 0
        self._next_batch = BATCH
        self._deadline: float | None = None
        """Once the process is ending, when to give up on the device."""

    def start(self, stream: Callable[[], object] | None = None) -> EventTrack | None:
        """Start to time the streams in use, or the given one. Returns None if no device is timed."""
        if not (self.is_on and (stream or has_started())):
            return None
        track = EventTrack()
        try:
            if not (streams := [stream()] if stream else self._devices.streams()):
                return None
            track.begin(streams)
        except Exception as error:
            track.fail(error)
        return track

    def skips_a_capture(self, *, calls: int) -> bool:
        """Whether these calls are only being captured, where no event is there to notice that."""
        if self.is_on or current_capture() is None:
            return False
        self.skipped += calls
        return True

    def stop(self, track: EventTrack, on_result: Callable[[int], None]) -> None:
        """End the timing. ``on_result`` is called with the nanoseconds, some time later."""
        track.mark()
        self.submit(track, lambda stamps: on_result(stamps[1]), calls=1)

    def submit(self, track: EventTrack, on_result: Callable[[list[int]], None], *, calls: int) -> None:
        if track.has_failed:
            self.skipped += calls
            return
        self._pending.append(_Pending(track, on_result, calls))
        self._calls_pending += calls
        if self._calls_pending >= self._next_batch:
            self._read_what_is_done()
            while self._calls_pending > MAX_PENDING and self._wait_for_the_oldest():
                pass

    def read_soon(self) -> None:
        """At the end of the next range. Any thread may ask for that."""
        self._next_batch = 0

    def wait(self) -> None:
        """Read all that has been submitted so far."""
        left = len(self._pending)
        while left > 0 and (read := self._wait_for_the_oldest()):
            left -= read

    def wait_for_kernels(self) -> None:
        """Wait until the device has done the work of all ranges so far."""
        self.wait()
        if not self.is_on:
            self.wait_for_current_streams()

    def untimed_device(self) -> str | None:
        """The kind of device, if any, on which ranges have only the time of their launches."""
        return "CUDA" if has_started() and not self.is_on else untimed_device()

    def wait_at_most(self, seconds: float) -> None:
        """Give up what is not done by then, as behind a stuck collective, and never wait again."""
        self._deadline = self._deadline or time.monotonic() + seconds
        while self._may_read() and time.monotonic() < self._deadline:
            if not self._read_what_is_done():
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        self._read_what_is_done(in_order=False)  # another stream may have got further
        self.unfinished += self.discard()

    def wait_for_current_streams(self) -> bool:
        """Wait for what the job's own next ``.item()`` would, and not at all during a capture.

        Another stream may wait for something that the job has yet to do. Returns False if the process is
        ending, and the device has not done its work in time.
        """
        track = EventTrack()
        with reading:
            if any_capture() or not (streams := self._devices.streams()):
                return True
            track.begin(streams)
        while True:
            with reading:
                if track.has_failed or any_capture() or _stamps_of(track) is not None:
                    return True
            if self._deadline is not None and time.monotonic() > self._deadline:
                return False
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def count_skipped(self, *, clear: bool) -> int:
        """The calls that were not timed, with those that a capture keeps from being read now."""
        held_up = self._calls_pending if any_capture() else 0
        if not clear:
            return self.skipped + held_up
        skipped, self.skipped = self.skipped, 0
        return skipped + self.discard() if held_up else skipped

    def discard(self) -> int:
        calls, self._calls_pending, self._pending = self._calls_pending, 0, deque()
        return calls

    def _may_read(self) -> bool:
        # Asking about any event, from any thread, would ruin a capture.
        return bool(self._pending) and has_started() and not any_capture()

    def _wait_for_the_oldest(self) -> int:
        """Wait for the oldest track, and return how many were then read."""
        if not (self._deadline is None and self._may_read()):
            return 0
        with ignoring(Exception):  # reading it will fail too, and say why
            for event in self._pending[0].track.last_events():
                event.synchronize()
        return self._read_what_is_done() or 1

    def _read_what_is_done(self, *, in_order: bool = True) -> int:
        if not self._may_read():
            return 0
        done, left = [], list[_Pending]()
        with reading:
            for _ in range(len(self._pending) if self._may_read() else 0):
                if not self._pending or (left and in_order):
                    break
                oldest = self._pending.popleft()
                if (stamps := _stamps_of(oldest.track)) is None:
                    left.append(oldest)
                else:
                    done.append((oldest, stamps))
                    self._calls_pending -= oldest.calls
            self._pending.extendleft(reversed(left))
            self._next_batch = self._calls_pending + BATCH
        for (_, on_result, calls), stamps in done:  # outside the lock, as these take that of the totals
            if stamps:
                on_result(stamps)
            else:
                self.skipped += calls
        return len(done)


def _stamps_of(track: EventTrack) -> list[int] | None:
    """The track's stamps: None if it is not done, and empty if CUDA has failed."""
    try:
        return track.stamps() if track.is_done() else None
    except Exception as error:
        track.fail(error)
        return []
