"""Record the ranges inside a CUDA graph during capture, because no Python code runs during replay."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from ...environment import TORCH
from ...internals.cuda import is_rocm
from ...internals.flags import is_symbolic
from ...kinds import Title
from ...settings import SETTINGS, TIME_GRAPHS
from ...util.diagnostics import warn_once
from ..open_ranges.calls import Call, calls_since, titles_of
from ..open_ranges.registry import Listener, Priority
from ..open_ranges.runs import Run
from ..open_ranges.scripts import Piece
from . import captures
from .tracks import CURRENT_DEVICE, EventTrack

Titles = tuple[Title, ...]
"""A path holds the titles of nested ranges, outermost first."""


class Part(NamedTuple):
    """One eager range, or one run of compiled code, inside a captured graph."""

    paths: Sequence[Titles]
    """Each range's path starts at the outermost range inside the graph."""
    pieces: Sequence[Piece]
    track: EventTrack | None


class CapturedRanges:
    """The ranges inside one CUDA graph.

    ``CaptureListener`` fills it in during capture, and the timer uses it to divide a replay's time among the
    ranges.
    """

    def __init__(self) -> None:
        self.device = torch.cuda.current_device()
        """A replay runs on this device's current stream, whichever device is current at the time."""
        self.parts: list[Part] = []
        self.slots: list[str | None] = []
        """If compiled code captured the graph, these are the run-time range names of that call."""
        self.sample: list[float] | None = None
        """This is each range's fraction, from 0 to 1, of the last replay that was measured."""
        self.samples = self.replays_since_sample = 0
        self.latest: object = None
        """``replays`` keeps its record of the last replay here, while the events still hold its times."""

    def paths(self) -> list[Titles]:
        return [path for part in self.parts for path in part.paths]

    def has_events(self) -> bool:
        return all(part.track and not part.track.has_failed for part in self.parts)

    def read(self) -> list[int]:
        """Return each range's nanoseconds in the last replay, in the order of ``paths()``."""
        found: list[int] = []
        for paths, pieces, track in self.parts:
            stamps, durations = track.stamps() if track else [], Counter[int]()
            for number, start, end in pieces:
                durations[number] += stamps[end] - stamps[start]
            found += (durations[number] for number in range(len(paths)))
        return found


class CaptureListener(Listener):
    """The listener that records the ranges that open while a CUDA graph is being captured."""

    priority = Priority.PROFILERS

    def __init__(self) -> None:
        self._tracks: dict[Call, EventTrack] = {}

    def is_listening(self, is_timed: bool) -> bool:
        return bool(captures.in_progress)

    def open(self, call: Call) -> None:
        if track := _note([(call.emitter.title,)], [Piece(0, 0, 1)]):
            track.begin([torch.cuda.current_stream()])
            self._tracks[call] = track

    def close(self, call: Call) -> None:
        if track := self._tracks.pop(call, None):
            track.mark()

    def follow(self, run: Run) -> Iterator[None] | None:
        script = run.script
        track = _note(script.paths(), script.outline.pieces)
        devices = script.devices or [CURRENT_DEVICE] * (len(script.outline.moves) - 1)
        return None if track is None else track.boundaries(devices, script.switches_streams)


def _note(paths: Sequence[Titles], pieces: Sequence[Piece]) -> EventTrack | None:
    """Add these ranges to the current capture, if any. Return their event track if they are to be timed."""
    if is_symbolic() or (capture := captures.current_capture()) is None:
        return None
    above = titles_of(calls_since(capture.order))
    track = EventTrack(capturing=capture.stream) if _wants_events() else None
    capture.ranges = capture.ranges or CapturedRanges()
    capture.ranges.parts.append(Part([above + path for path in paths], pieces, track))
    return track


def _wants_events() -> bool:
    is_wanted = SETTINGS.time_graphs and SETTINGS.events
    is_possible = TORCH >= (2, 8) and not is_rocm()
    if is_wanted and not is_possible:
        warn_once(TIME_GRAPHS, f"{TIME_GRAPHS} needs torch 2.8 and NVIDIA's CUDA, so replays are not split")
    return is_wanted and is_possible
