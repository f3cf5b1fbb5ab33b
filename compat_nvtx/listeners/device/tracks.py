"""Record pooled CUDA events on the right streams, and convert them to timestamps."""

import ctypes
import itertools
import time
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from ...internals.cuda import devices_with_a_context, has_started
from ...internals.skip_dynamo import call_without_dynamo
from ...util.diagnostics import warn_once
from ...util.signals import reraise_from_handler

CURRENT_DEVICE = -1
# Programs start using their devices early, so the first 1000 queries skip the cache.
_UNCACHED_QUERIES, _QUERY_EVERY_NS = 1000, 50_000_000


Devices = int | tuple[int, ...]
Streams = frozenset[object]
_SegmentEvents = list[list[tuple[Any, int, list[Any]]]]
"""Each entry is one segment of intervals on the same streams, as a list of (stream, device, events)."""


class StreamSegment(NamedTuple):
    """A part of an ``EventTrack`` on one set of streams. ``start`` and ``end`` index its CUDA events."""

    streams: Streams
    start: int
    end: int


class _Pool:
    """A pool of reusable CUDA events.

    None is ever destroyed, because that aborts a forked child, even at exit.
    """

    def __init__(self) -> None:
        self.free: defaultdict[tuple[int, bool], list[Any]] = defaultdict(list)
        """Free events are keyed by their device and by whether they are for graph capture."""
        self._made: list[Any] = []
        self._lent: dict[weakref.ref[EventTrack], tuple[_SegmentEvents, bool]] = {}
        self._dead: list[weakref.ref[EventTrack]] = []

    def lend_to(self, track: "EventTrack", legs: "_SegmentEvents", external: bool) -> None:
        """Register ``track``, so that the events in ``legs`` are reused after it is garbage-collected."""
        self._lent[weakref.ref(track, self._dead.append)] = legs, external
        while self._dead:
            try:
                returned, were_external = self._lent.pop(self._dead.pop())
            except IndexError:  # another thread has taken it
                break
            for leg in returned:
                for _, device, events in leg:
                    self.free[device, were_external] += events

    def make(self, external: bool) -> Any:
        if not self._made:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._made))
        kind: Any = torch.cuda.Event
        self._made.append(event := kind(enable_timing=True, **({"external": True} if external else {})))
        return event


pool = _Pool()


class DevicesInUse:
    """The devices on which eager kernels may run: those where torch has allocated memory.

    The query is slow, so its result is cached.
    """

    def __init__(self) -> None:
        self._found: list[int] = []
        self._next_query = self._queries = 0

    def streams(self) -> list[Any]:
        """Return each device's current stream. The list is empty until a CUDA context exists."""
        if not self._found or self._queries < _UNCACHED_QUERIES or time.monotonic_ns() > self._next_query:
            self._queries += 1
            self._next_query, candidates = time.monotonic_ns() + _QUERY_EVERY_NS, devices_with_a_context()
            if len(candidates) > 1 and not set(candidates) <= set(self._found):
                candidates = list(filter(_has_memory, candidates)) or candidates
            self._found = candidates
        return [torch.cuda.current_stream(device) for device in self._found]


def _has_memory(device: int) -> bool:
    try:
        return torch.cuda.memory_reserved(device) > 0
    except RuntimeError as error:  # a custom allocator has no statistics
        reraise_from_handler(error)
        return True


def warn_of_failure(error: Exception) -> None:
    reraise_from_handler(error)
    warn_once("device timing", f"some ranges are not timed, because CUDA failed: {error}")


class EventTrack:
    """A sequence of CUDA events that times consecutive intervals of GPU work.

    The timer and ``CaptureListener`` call ``begin`` to choose the streams, ``mark`` at each range boundary,
    and later read ``stamps``. An interval on several streams takes the longest of their times. A CUDA error
    while recording sets ``has_failed`` instead of reaching the model.
    """

    __slots__ = ("__weakref__", "_capturing", "_external", "_free", "_legs", "has_failed")

    def __init__(self, *, capturing: Any = None) -> None:
        """Create a track. If ``capturing`` is a capture's stream, the events are recorded in its graph."""
        self._capturing, self._external = capturing, capturing is not None
        self._free, self.has_failed = pool.free, False
        self._legs: _SegmentEvents = []
        pool.lend_to(self, self._legs, self._external)

    def begin(self, streams: Sequence[Any]) -> None:
        """Start a new segment on ``streams``, and record its first events."""
        # On a stream that has joined the capture, an event could come after its last join, which is an error.
        self.has_failed |= self._external and list(streams) != [self._capturing]
        self._legs.append([(stream, stream.device_index, []) for stream in streams])
        self.mark()

    def mark(self) -> None:
        """End an interval, and begin the next."""
        try:
            self.has_failed |= not has_started() or torch.cuda.is_current_stream_capturing() != self._external
            for stream, device, events in () if self.has_failed or not self._legs else self._legs[-1]:
                try:
                    event = self._free[device, self._external].pop()
                except IndexError:
                    event = pool.make(self._external)
                events.append(event)
                event.record(stream)
        except Exception as error:
            self.fail(error)

    def boundaries(self, devices: Sequence[Devices], switches_streams: bool) -> Iterator[None]:
        """Return an iterator that marks the next range boundary of compiled code on each step.

        ``devices`` lists the devices in use after each boundary.
        """
        return itertools.starmap(
            call_without_dynamo, itertools.repeat((self._marks(devices, switches_streams).__next__,))
        )

    def _marks(self, devices: Sequence[Devices], switches_streams: bool) -> Iterator[None]:
        last: Devices | None = None
        streams: list[Any] = []
        for device in devices:
            self.mark()
            try:
                if not self.has_failed and (device != last or switches_streams):
                    before, last = streams, device
                    streams = [
                        torch.cuda.current_stream(None if each == CURRENT_DEVICE else each)
                        for each in (device if isinstance(device, tuple) else (device,))
                    ]
                    if streams != before:
                        self.begin(streams)
            except Exception as error:
                self.fail(error)
            yield
        self.mark()
        yield

    def fail(self, error: Exception) -> None:
        self.has_failed = True
        warn_of_failure(error)

    def last_events(self) -> list[Any]:
        return [events[-1] for leg in self._legs for _, _, events in leg]

    def streams(self) -> Streams:
        """Return the streams that the track began on. An eager range stays on these."""
        return frozenset(stream for stream, _, _ in self._legs[0])

    def legs(self) -> tuple[StreamSegment, ...]:
        ends = itertools.accumulate((len(leg[0][2]) - 1 for leg in self._legs), initial=0)
        return tuple(
            StreamSegment(frozenset(stream for stream, _, _ in leg), *marks)
            for leg, marks in zip(self._legs, itertools.pairwise(ends), strict=True)
        )

    def is_done(self) -> bool:
        return all(event.query() for event in self.last_events())

    def stamps(self) -> list[int]:
        """Return the nanoseconds from the first mark to each mark. The events must have completed."""
        intervals: list[float] = []
        for leg in self._legs:
            gaps = [[start.elapsed_time(end) for start, end in itertools.pairwise(each[2])] for each in leg]
            intervals += gaps[0] if len(gaps) == 1 else map(max, *gaps)
        return list(itertools.accumulate((max(round(each * 1e6), 0) for each in intervals), initial=0))
