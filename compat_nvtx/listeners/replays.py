"""Time the replays of CUDA graphs that hold ranges: as a whole, or by samples of the events inside."""

from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, NamedTuple

import torch

from ..internals.cuda import has_started
from ..internals.cuda_graphs import any_capture
from .captured import CapturedRanges
from .device import DeviceTimer
from .events import Track
from .open_paths import innermost
from .stack import thread
from .timeline import Timeline
from .totals import Totals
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
        self.waiting: list[tuple[int, int]] = []
        """The device's and the host's time of each replay that is not yet counted."""
        self.sampled = 0
        """How many of the replays, waiting or on their way, were counted as samples."""


class _Latest(NamedTuple):
    place: _Place
    track: Track


class Replays:
    def __init__(self, tree: Tree, device: DeviceTimer, timeline: Timeline) -> None:
        self._tree, self._device, self._timeline = tree, device, timeline
        self._places: dict[tuple[CapturedRanges, Totals], _Place] = {}

    def begin(self, graph: CapturedRanges) -> Callable[[], None]:
        """Returns what to call after the replay."""
        graph.replays_since_sample += 1
        if graph.replays_since_sample > min(graph.samples, _REPLAYS_PER_SAMPLE):
            self._sample(graph)
        graph.latest = None
        key = graph, innermost(self._tree)
        if (place := self._places.get(key)) is None:
            if len(self._places) >= _MAX_PLACES:
                self.settle()
                self._places.clear()
            place = self._places[key] = _Place(*key, self._tree)
        track: Any = self._device.start(lambda: torch.cuda.current_stream(graph.device))
        start, thread_id = perf_counter_ns(), thread.stack_and_id[1]

        def finish() -> None:
            end = perf_counter_ns()

            def count(on_device: int) -> None:
                self._timeline.calls.append((REPLAY, start, end, thread_id, on_device))
                place.waiting.append((on_device, end - start))
                if len(place.waiting) >= _MAX_WAITING or not self._holds(place):
                    self._count(place)

            self._device.stop(track, count)
            graph.latest = None if track.has_failed else _Latest(place, track)

        return finish

    def _holds(self, place: _Place) -> bool:
        return self._places.get((place.graph, place.parent)) is place

    def _sample(self, graph: CapturedRanges) -> None:
        """The next replay overwrites the events. Only one that is over by then is read."""
        latest = graph.latest
        if not (isinstance(latest, _Latest) and graph.has_events() and has_started()) or any_capture():
            return
        try:
            if not latest.track.is_done():
                return
            sample = graph.read()
        except Exception as error:
            latest.track.fail(error)
            return
        with self._tree.lock:
            if graph.latest is not latest:  # another thread has replayed it meanwhile
                return
            graph.sample, graph.latest, graph.replays_since_sample = sample, None, 0
            graph.samples += 1
            latest.place.sampled += 1
            for totals, duration in zip(latest.place.totals, sample, strict=True):
                self._tree.add(totals, duration, host=0)
            self._count(latest.place)

    def _count(self, place: _Place) -> None:
        with self._tree.lock:
            waiting, place.waiting = place.waiting, []
            measured = min(place.sampled, len(waiting))
            place.sampled -= measured
            if place.graph.sample is not None:
                for totals, duration in zip(place.totals, place.graph.sample, strict=True):
                    self._tree.add_replayed(totals, len(waiting) - measured, duration)
            elif waiting:
                for totals in place.totals:
                    self._tree.add_replayed(totals, len(waiting), None)
                whole = self._tree.child(place.parent, REPLAY)
                self._tree.mark_warm(whole)
                for on_device, on_host in waiting:
                    self._tree.add(whole, on_device, host=on_host)

    def settle(self) -> None:
        for place in list(self._places.values()):
            self._sample(place.graph)
            self._count(place)

    def forget(self) -> None:
        """After a reset, which the last replay was before."""
        for graph, _ in list(self._places):
            graph.latest = None
        self._places.clear()
