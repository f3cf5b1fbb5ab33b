"""Time CUDA graph replays that contain ranges, and split the time by sampling the events inside them."""

import dataclasses
import re
from collections import Counter
from collections.abc import Callable
from time import perf_counter_ns

import torch

from ....internals.cuda import has_started
from ....kinds import REPLAY, Title
from ....listeners.device.captured import CapturedRanges, ReplayContext, Titles
from ....listeners.device.captures import any_capture, reading
from ....listeners.device.tracks import EventTrack, Streams, warn_of_failure
from ....listeners.open_ranges.calls import SplitCall, current, open_calls
from ..device_clock import DeviceClock
from .sums import Totals
from .timeline import Timeline
from .tree import TotalsTree

# Reading a sample takes a few microseconds for each boundary.
_REPLAYS_PER_SAMPLE = 16
_MAX_PLACES = 1024
_MAX_WAITING = 4096


class _Place:
    """This holds the replays of one CUDA graph under one parent range."""

    def __init__(self, graph: CapturedRanges, parent: Totals, tree: TotalsTree, changing: set[str]) -> None:
        self.graph, self.parent = graph, parent
        paths = [tuple(_without(changing, title) for title in path) for path in _inside(parent, graph.paths)]
        self.totals = {number: tree.descend(parent, path) for number, path in enumerate(paths) if path}
        """The keys are the ranges' indices in the graph."""
        self.waiting: list[_Replay] = []
        """These replays have a known time but have not been counted yet."""


def _inside(parent: Totals, paths: list[Titles]) -> list[Titles]:
    """Drop the outermost range if it is the open call itself, as under ``make_graphed_callables``."""
    call = next(open_calls(), None)
    is_itself = call and call.entered_as is None and {path[:1] for path in paths} == {(parent.title,)}
    return [path[1:] for path in paths] if is_itself else paths


def _without(changing: set[str], title: Title) -> Title:
    """Return the title with each changing name replaced by ``{}``, also in mixed and backward ranges."""

    def blanked(name: str) -> str:
        for each in sorted(changing, key=len, reverse=True):
            name = re.sub(rf"(?<![^ /]){re.escape(each)}(?![^ /])", "{}", name)
        return name

    parts = tuple(tuple(map(blanked, part)) for part in title.kind.parts)
    return Title(blanked(title.name), title.kind._replace(parts=parts))


@dataclasses.dataclass(slots=True)
class _Replay:
    place: _Place
    divided: dict[int, SplitCall]
    track: EventTrack | None
    """This becomes None once the replay's time is known."""
    streams: Streams = frozenset()
    on_host: int = 0
    on_device: int = 0
    is_counted: bool = False


def _is_first_replay_in(call: SplitCall | None) -> bool:
    """Note that a piece of ``call`` was replayed, and return whether no other piece of it has been."""
    if call is None:
        return True
    is_first, call.has_a_replay = not call.has_a_replay, True
    return is_first


class Replays:
    """This attributes the time of CUDA graph replays to the ranges captured in the graph.

    Every replay is timed as a whole. The events inside are read for some replays, and the others are split in
    the same proportions.
    """

    def __init__(self, tree: TotalsTree, device: DeviceClock, timeline: Timeline) -> None:
        self._tree, self._device, self._timeline = tree, device, timeline
        self._places: dict[tuple[CapturedRanges, Totals, int], _Place] = {}
        self._changing: set[str] = set()
        """These captured names were different in a later call. Backward graphs contain them too."""

    def begin(self, graph: CapturedRanges, context: ReplayContext) -> Callable[[], None]:
        """Start timing a replay, and return a function that ends it."""
        slots = context.slots
        if slots != graph.slots:
            self._changing.update(
                old for old, new in zip(graph.slots, slots, strict=False) if old and old != new
            )
        graph.replays_since_sample += 1
        if graph.replays_since_sample > min(graph.samples, _REPLAYS_PER_SAMPLE):
            self._sample(graph)
        graph.latest = None
        key = graph, (parent := self._tree.innermost()), len(self._changing)
        if (place := self._places.get(key)) is None:
            if len(self._places) >= _MAX_PLACES:
                self.settle()
                self._places.clear()
            place = self._places[key] = _Place(graph, parent, self._tree, self._changing.copy())
        track = self._device.start(lambda: torch.cuda.current_stream(graph.device))
        start, thread_id = perf_counter_ns(), current.thread.id
        replay = _Replay(place, context.divided, track)
        if track is None:
            return lambda: self._count_on_host(replay, start, thread_id)

        def finish() -> None:
            end = perf_counter_ns()

            def count(on_device: int) -> None:
                self._timeline.calls.append((REPLAY.name, start, end, thread_id, on_device))
                replay.on_host, replay.on_device, replay.track = end - start, on_device, None
                place.waiting.append(replay)
                if len(place.waiting) >= _MAX_WAITING or self._places.get(key) is not place:
                    self._count(place)

            replay.streams = frozenset() if track.has_failed else track.streams()
            self._device.stop(track, count)
            graph.latest = None if track.has_failed else replay

        return finish

    def _count_on_host(self, replay: _Replay, start: int, thread_id: int) -> None:
        end = perf_counter_ns()
        self._timeline.calls.append((REPLAY.name, start, end, thread_id, None))
        self._tree.add(self._unsplit(replay.place, [replay]), end - start)

    def _unsplit(self, place: _Place, replays: list[_Replay]) -> Totals:
        """Note replays that cannot be split among their ranges, and return the totals for their time."""
        for number, totals in place.totals.items():
            calls = len(replays)
            if number in place.graph.divided:
                calls = sum(_is_first_replay_in(each.divided.get(number)) for each in replays)
            self._tree.add_unsplit(totals, calls)
        self._tree.skip_first_call(unsplit := self._tree.child(place.parent, REPLAY))
        return unsplit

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
            if graph.latest is not replay or replay.is_counted:  # another thread got here first
                return
            graph.sample = [duration / max(whole, 1) for duration in durations]
            graph.latest, graph.replays_since_sample, replay.is_counted = None, 0, True
            graph.samples += 1
            for number, totals in replay.place.totals.items():
                pieces = replay.divided.get(number)
                self._tree.add(totals, durations[number], pieces=pieces, host=0, streams=replay.streams)
            self._count(replay.place)

    def _count(self, place: _Place) -> None:
        """Split each waiting replay's time among its ranges, in the proportions of the latest sample."""
        with self._tree.lock:
            replays, place.waiting = [each for each in place.waiting if not each.is_counted], []
            for each in replays:
                each.is_counted = True
            if replays and place.graph.sample is not None:
                wholes = Counter[Streams]()
                for each in replays:
                    wholes[each.streams] += each.on_device
                for number, totals in place.totals.items():
                    part = place.graph.sample[number]
                    if number in place.graph.divided:
                        for each in replays:
                            pieces = each.divided.get(number)
                            duration, is_first = round(each.on_device * part), _is_first_replay_in(pieces)
                            self._tree.add_estimated_piece(totals, duration, pieces, is_first=is_first)
                    else:
                        self._tree.add_estimated(totals, len(replays), round(wholes.total() * part))
                    for streams, whole in wholes.items():
                        self._tree.add_on_streams(totals, streams, round(whole * part))
            elif replays:
                unsplit = self._unsplit(place, replays)
                for each in replays:
                    self._tree.add(unsplit, each.on_device, host=each.on_host, streams=each.streams)

    def settle(self) -> None:
        """Add all replays whose time is known to the totals."""
        for place in list(self._places.values()):
            self._sample(place.graph)
        for place in list(self._places.values()):
            self._count(place)

    def forget(self) -> None:
        """Drop the replays so far, so that none from before a reset is sampled."""
        for graph, *_ in list(self._places):
            graph.latest = None
        self._places.clear()
