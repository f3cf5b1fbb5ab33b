"""Time the replays of CUDA graphs that hold ranges: as a whole, or by samples of the events inside."""

import dataclasses
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any

import torch

from ...internals.cuda import has_started
from ..device.captured import CapturedRanges
from ..device.captures import any_capture, reading
from ..device.clock import DeviceClock
from ..device.tracks import Track, warn_of_failure
from ..open_ranges.calls import current
from .sums import Totals
from .timeline import Timeline
from .tree import Tree

REPLAY = "(CUDA graph replay)"
# Reading a sample takes a few microseconds for each boundary.
_REPLAYS_PER_SAMPLE = 16
_MAX_PLACES = 1024
_MAX_WAITING = 4096


class _Place:
    """The replays of one graph under one path."""

    def __init__(self, graph: CapturedRanges, parent: Totals, tree: Tree) -> None:
        self.graph, self.parent = graph, parent
        self.totals = [tree.descend(parent, path) for path in graph.paths()]
        self.waiting: list[_Replay] = []
        """The replays whose time is known, and not yet counted."""


@dataclasses.dataclass(slots=True)
class _Replay:
    place: _Place
    track: Track | None
    """None once its time is known."""
    on_host: int = 0
    on_device: int = 0
    is_counted: bool = False


class Replays:
    def __init__(self, tree: Tree, device: DeviceClock, timeline: Timeline) -> None:
        self._tree, self._device, self._timeline = tree, device, timeline
        self._places: dict[tuple[CapturedRanges, Totals], _Place] = {}

    def begin(self, graph: CapturedRanges) -> Callable[[], None]:
        """Start to time a replay. Returns what to call after it."""
        graph.replays_since_sample += 1
        if graph.replays_since_sample > min(graph.samples, _REPLAYS_PER_SAMPLE):
            self._sample(graph)
        graph.latest = None
        key = graph, self._tree.innermost()
        if (place := self._places.get(key)) is None:
            if len(self._places) >= _MAX_PLACES:
                self.settle()
                self._places.clear()
            place = self._places[key] = _Place(*key, self._tree)
        track: Any = self._device.start(lambda: torch.cuda.current_stream(graph.device))
        start, thread_id = perf_counter_ns(), current.thread.id

        replay = _Replay(place, track)

        def finish() -> None:
            end = perf_counter_ns()

            def count(on_device: int) -> None:
                self._timeline.calls.append((REPLAY, start, end, thread_id, on_device))
                replay.on_host, replay.on_device, replay.track = end - start, on_device, None
                place.waiting.append(replay)
                if len(place.waiting) >= _MAX_WAITING or self._places.get(key) is not place:
                    self._count(place)

            self._device.stop(track, count)
            graph.latest = None if track.has_failed else replay

        return finish

    def _sample(self, graph: CapturedRanges) -> None:
        """Read the events inside the latest replay if it is over, before the next one overwrites them."""
        replay = graph.latest
        if not (isinstance(replay, _Replay) and graph.has_events() and has_started()):
            return
        with reading:
            try:
                track = replay.track
                if any_capture() or not (track is None or track.is_done()):
                    return
                whole, durations = replay.on_device if track is None else track.stamps()[1], graph.read()
            except Exception as error:
                warn_of_failure(error)
                return
        with self._tree.lock:
            if graph.latest is not replay or replay.is_counted:  # another thread has come between
                return
            graph.sample = [duration / max(whole, 1) for duration in durations]
            graph.latest, graph.replays_since_sample, replay.is_counted = None, 0, True
            graph.samples += 1
            for totals, duration in zip(replay.place.totals, durations, strict=True):
                self._tree.add(totals, duration, host=0)
            self._count(replay.place)

    def _count(self, place: _Place) -> None:
        """Divide the time of each waiting replay among its ranges, as the latest sample's was."""
        with self._tree.lock:
            replays, place.waiting = [each for each in place.waiting if not each.is_counted], []
            for each in replays:
                each.is_counted = True
            if replays and place.graph.sample is not None:
                whole = sum(each.on_device for each in replays)
                for totals, part in zip(place.totals, place.graph.sample, strict=True):
                    self._tree.add_replayed(totals, len(replays), round(whole * part))
            elif replays:
                for totals in place.totals:
                    self._tree.add_replayed(totals, len(replays), None)
                self._tree.mark_warm(unsplit := self._tree.child(place.parent, REPLAY))
                for each in replays:
                    self._tree.add(unsplit, each.on_device, host=each.on_host)

    def settle(self) -> None:
        for place in list(self._places.values()):
            self._sample(place.graph)
        for place in list(self._places.values()):
            self._count(place)

    def forget(self) -> None:
        """Take no sample from a replay that came before a reset."""
        for graph, _ in list(self._places):
            graph.latest = None
        self._places.clear()
