"""CUDA events, and the streams to record them on."""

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
# A program takes its devices into use early, so at first every range looks.
_FIRST_LOOKS, _LOOK_EVERY_NS = 1000, 50_000_000


Devices = int | tuple[int, ...]
Streams = frozenset[object]
_Legs = list[list[tuple[Any, int, list[Any]]]]
"""For each run of intervals on the same streams: each stream, its device and its events."""


class StreamSegment(NamedTuple):
    """Some intervals in a row that are timed on the same streams, from one mark to another."""

    streams: Streams
    start: int
    end: int


class _Pool:
    """Every event that we have made. None is ever freed: that aborts a forked child, also at its exit."""

    def __init__(self) -> None:
        self.free: defaultdict[tuple[int, bool], list[Any]] = defaultdict(list)
        """By the device that they belong to, and whether they are for capture."""
        self._made: list[Any] = []
        self._lent: dict[weakref.ref[EventTrack], tuple[_Legs, bool]] = {}
        self._dead: list[weakref.ref[EventTrack]] = []

    def lend_to(self, track: "EventTrack", legs: "_Legs", external: bool) -> None:
        """The events that the track puts into ``legs`` are free again once it has died."""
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
    """Where eager kernels may run: the devices on which torch has allocated. Asking that is slow."""

    def __init__(self) -> None:
        self._found: list[int] = []
        self._next_look = self._looks = 0

    def streams(self) -> list[Any]:
        """Each device's current stream. There is none before the first context, which we must not create."""
        if not self._found or self._looks < _FIRST_LOOKS or time.monotonic_ns() > self._next_look:
            self._looks += 1
            self._next_look, candidates = time.monotonic_ns() + _LOOK_EVERY_NS, devices_with_a_context()
            if len(candidates) > 1 and not set(candidates) <= set(self._found):
                candidates = list(filter(_has_memory, candidates)) or candidates
            self._found = candidates
        return [torch.cuda.current_stream(device) for device in self._found]


def _has_memory(device: int) -> bool:
    try:
        return torch.cuda.memory_reserved(device) > 0
    except RuntimeError as error:  # an allocator of the user's own keeps no figures
        reraise_from_handler(error)
        return True


def warn_of_failure(error: Exception) -> None:
    reraise_from_handler(error)
    warn_once("device timing", f"some ranges are not timed, because CUDA failed: {error}")


class EventTrack:
    """The events between some intervals of work in a row. One on several streams takes the longest."""

    __slots__ = ("__weakref__", "_capturing", "_external", "_free", "_legs", "has_failed")

    def __init__(self, *, capturing: Any = None) -> None:
        """If ``capturing`` is the stream that began a capture, the events go into that graph."""
        self._capturing, self._external = capturing, capturing is not None
        self._free, self.has_failed = pool.free, False
        self._legs: _Legs = []
        pool.lend_to(self, self._legs, self._external)

    def begin(self, streams: Sequence[Any]) -> None:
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
        """An iterator that marks the next boundary of compiled code. ``devices`` has the one after each."""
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
        """Those that it began on. An eager range stays on them."""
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
        """Nanoseconds from the first mark to each, once it is done."""
        intervals: list[float] = []
        for leg in self._legs:
            gaps = [[start.elapsed_time(end) for start, end in itertools.pairwise(each[2])] for each in leg]
            intervals += gaps[0] if len(gaps) == 1 else map(max, *gaps)
        return list(itertools.accumulate((max(round(each * 1e6), 0) for each in intervals), initial=0))
