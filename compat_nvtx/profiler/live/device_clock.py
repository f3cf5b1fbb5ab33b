"""Time ranges with CUDA events. Completed events are read in batches, so ranges do not synchronize."""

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
    """This times calls with CUDA events, for a session or a ``StageTimer``.

    Finished calls are queued, and each one's callback receives its device time once its events have
    completed. No event is read during a CUDA graph capture.
    """

    def __init__(self, *, is_on: bool = True) -> None:
        self.is_on = is_on
        """If this is False, no events are recorded and ranges use the CPU clock."""
        self.skipped = 0
        """This counts the calls that were not timed because of a CUDA graph capture or a CUDA error."""
        self.unfinished = 0
        """This counts the calls that were dropped because the device did not finish them in time."""
        self._devices = DevicesInUse()
        self._pending: deque[_Pending] = deque()
        self._calls_pending = 0
        self._next_batch = BATCH
        self._deadline: float | None = None
        """This is the time at which an exiting process stops waiting for the device."""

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
        """Return whether to skip these calls because a CUDA graph is being captured while events are off."""
        if self.is_on or current_capture() is None:
            return False
        self.skipped += calls
        return True

    def stop(self, track: EventTrack, on_result: Callable[[int], None]) -> None:
        """End the timing. ``on_result`` is called with the nanoseconds, some time later."""
        track.mark()
        self.submit(track, lambda stamps: on_result(stamps[1]), calls=1)

    def submit(self, track: EventTrack, on_result: Callable[[list[int]], None], *, calls: int) -> None:
        """Queue a track that times ``calls`` calls. ``on_result`` gets its timestamps once it completes."""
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
        """Read completed events when the next range ends. Any thread may call this."""
        self._next_batch = 0

    def wait(self) -> None:
        """Wait for all submitted tracks to complete, and run their callbacks."""
        left = len(self._pending)
        while left > 0 and (read := self._wait_for_the_oldest()):
            left -= read

    def wait_for_kernels(self) -> None:
        """Wait until the device has done the work of all ranges so far."""
        self.wait()
        if not self.is_on:
            self.wait_for_current_streams()

    def untimed_device(self) -> str | None:
        """Return the device type, if any, on which ranges measure only launch time."""
        return "CUDA" if has_started() and not self.is_on else untimed_device()

    def wait_at_most(self, seconds: float) -> None:
        """Wait up to ``seconds``, drop unfinished calls (as in a stuck collective), and never wait again."""
        self._deadline = self._deadline or time.monotonic() + seconds
        while self._may_read() and time.monotonic() < self._deadline:
            if not self._read_what_is_done():
                time.sleep(_SECONDS_BETWEEN_LOOKS)
        self._read_what_is_done(in_order=False)  # another stream may have got further
        self.unfinished += self.discard()

    def wait_for_current_streams(self) -> bool:
        """Wait for the current streams, as ``.item()`` would, except during a CUDA graph capture.

        Other streams are skipped, since they may depend on work that the job has not issued. Return False if
        the process is exiting and the device missed the deadline.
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
        """Return the number of untimed calls, including those that a capture prevents us from reading now."""
        held_up = self._calls_pending if any_capture() else 0
        if not clear:
            return self.skipped + held_up
        skipped, self.skipped = self.skipped, 0
        return skipped + self.discard() if held_up else skipped

    def discard(self) -> int:
        calls, self._calls_pending, self._pending = self._calls_pending, 0, deque()
        return calls

    def _may_read(self) -> bool:
        # Querying any event, from any thread, would invalidate a CUDA graph capture.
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
        for (_, on_result, calls), stamps in done:  # unlocked: callbacks take the totals' lock
            if stamps:
                on_result(stamps)
            else:
                self.skipped += calls
        return len(done)


def _stamps_of(track: EventTrack) -> list[int] | None:
    """Return the track's timestamps, None if it has not completed, or an empty list if CUDA failed."""
    try:
        return track.stamps() if track.is_done() else None
    except Exception as error:
        track.fail(error)
        return []
