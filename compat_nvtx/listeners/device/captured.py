"""Record the ranges inside a CUDA graph during capture, because no Python code runs during replay."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import torch

from ...environment import TORCH
from ...internals.cuda import is_rocm
from ...internals.flags import is_symbolic
from ...kinds import Title
from ...settings import SETTINGS, TIME_GRAPHS
from ...util.diagnostics import warn_once
from ..open_ranges.calls import Call, SplitCall, calls_since, titles_of
from ..open_ranges.registry import Listener, Priority
from ..open_ranges.runs import Run
from ..open_ranges.scripts import Piece
from . import captures
from .tracks import CURRENT_DEVICE, EventTrack

Titles = tuple[Title, ...]
"""A path holds the titles of nested ranges, outermost first."""


class Part(NamedTuple):
    """One eager range, or one run of compiled code, inside a captured graph."""

    numbers: Sequence[int]
    """This gives each of its ranges' index in the graph's ``paths``."""
    pieces: Sequence[Piece]
    track: EventTrack | None


class ReplayContext(NamedTuple):
    """What the compiled code that replays a graph knows about this one replay."""

    slots: list[str | None]
    """These are the run-time names of its ranges."""
    divided: dict[int, SplitCall]
    """These are the calls that may continue outside the graph, by their index in its ``paths``."""


class CapturedRanges:
    """The ranges inside one CUDA graph.

    ``CaptureListener`` fills it in during capture, and the timer uses it to divide a replay's time among the
    ranges.
    """

    def __init__(self) -> None:
        self.device = torch.cuda.current_device()
        """A replay runs on this device's current stream, whichever device is current at the time."""
        self.parts: list[Part] = []
        self.paths: list[Titles] = []
        """There is one path for each call of a range. It starts at the outermost range inside the graph."""
        self.divided: dict[int, Hashable] = {}
        """These calls may continue outside the graph.

        Each index maps to an instance of the compiled frame.
        """
        self.is_backward = False
        self._numbers: dict[tuple[SplitCall, Titles], int] = {}
        self.slots: list[str | None] = []
        """If compiled code captured the graph, these are the run-time range names of that call."""
        self.sample: list[float] | None = None
        """This is each range's fraction, from 0 to 1, of the last replay that was measured."""
        self.samples = self.replays_since_sample = 0
        self.latest: object = None
        """``replays`` keeps its record of the last replay here, while the events still hold its times."""

    def number_of(self, call: SplitCall, path: Titles) -> int:
        """Return the index of a call in ``paths``. The pieces of a call that is interrupted share one."""
        if (call, path) not in self._numbers:
            self._numbers[call, path] = len(self.paths)
            self.paths.append(path)
        return self._numbers[call, path]

    def has_events(self) -> bool:
        return all(part.track and not part.track.has_failed for part in self.parts)

    def read(self) -> list[int]:
        """Return each call's nanoseconds in the last replay, in the order of ``paths``."""
        durations = [0] * len(self.paths)
        for numbers, pieces, track in self.parts:
            stamps = track.stamps() if track else []
            for number, start, end in pieces:
                durations[numbers[number]] += stamps[end] - stamps[start]
        return durations


class CaptureListener(Listener):
    """The listener that records the ranges that open while a CUDA graph is being captured."""

    priority = Priority.PROFILERS

    def __init__(self) -> None:
        self._tracks: dict[Call, EventTrack] = {}

    def is_listening(self, is_timed: bool) -> bool:
        return bool(captures.in_progress)

    def open(self, call: Call) -> None:
        if (capture := _current_capture()) is None:
            return
        call.pieces = call.pieces or SplitCall(call.is_timed)
        part = _add_part(capture, [call.pieces], [(call.emitter.title,)], [Piece(0, 0, 1)])
        if part.track is not None:
            part.track.begin([torch.cuda.current_stream()])
            self._tracks[call] = part.track

    def close(self, call: Call) -> None:
        if track := self._tracks.pop(call, None):
            track.mark()

    def follow(self, run: Run) -> Iterator[None] | None:
        if (capture := _current_capture()) is None:
            return None
        script, frame, instances = run.script, run.frame, run.script.outline.instances
        calls = [frame.pieces(each, run.backward_pass) if frame else SplitCall(False) for each in instances]
        part = _add_part(capture, calls, script.paths(), script.outline.pieces)
        capture.ranges.is_backward = run.backward_pass is not None
        for number, instance in zip(part.numbers, instances, strict=True):
            if frame is not None and (script.is_part or frame.crosses_a_break(instance)):
                capture.ranges.divided[number] = instance
        devices = script.devices or [CURRENT_DEVICE] * (len(script.outline.moves) - 1)
        return None if part.track is None else part.track.boundaries(devices, script.switches_streams)


def _current_capture() -> captures.Capture | None:
    return None if is_symbolic() else captures.current_capture()


def _add_part(
    capture: captures.Capture, calls: Sequence[SplitCall], paths: Sequence[Titles], pieces: Sequence[Piece]
) -> Part:
    """Add these calls to a capture. The part has a track of events if they are to be timed."""
    above = titles_of(calls_since(capture.order))
    graph = capture.ranges = capture.ranges or CapturedRanges()
    numbers = [graph.number_of(call, above + path) for call, path in zip(calls, paths, strict=True)]
    part = Part(numbers, pieces, EventTrack(capturing=capture.stream) if _wants_events() else None)
    graph.parts.append(part)
    return part


def _wants_events() -> bool:
    is_wanted = SETTINGS.time_graphs and SETTINGS.events
    is_possible = TORCH >= (2, 8) and not is_rocm()
    if is_wanted and not is_possible:
        warn_once(TIME_GRAPHS, f"{TIME_GRAPHS} needs torch 2.8 and NVIDIA's CUDA, so replays are not split")
    return is_wanted and is_possible
