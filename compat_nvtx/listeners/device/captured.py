"""The ranges inside a CUDA graph. No Python runs when it is replayed, so they are noted at its capture."""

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
"""Those of some nested ranges, outermost first."""


class Part(NamedTuple):
    """An eager range, or a run of compiled code."""

    paths: Sequence[Titles]
    """Each range's path, from the outermost range inside the graph."""
    pieces: Sequence[Piece]
    track: EventTrack | None


class CapturedRanges:
    def __init__(self) -> None:
        self.device = torch.cuda.current_device()
        """A replay goes to this one's current stream, whichever device is current then."""
        self.parts: list[Part] = []
        self.slots: list[str | None] = []
        """If compiled code has captured it, the names that were read for that call."""
        self.sample: list[float] | None = None
        """The part of the last replay that was read which each range took, from 0 to 1."""
        self.samples = self.replays_since_sample = 0
        self.latest: object = None
        """What ``replays`` keeps of the last replay, while the events still hold its times."""

    def paths(self) -> list[Titles]:
        return [path for part in self.parts for path in part.paths]

    def has_events(self) -> bool:
        return all(part.track and not part.track.has_failed for part in self.parts)

    def read(self) -> list[int]:
        found: list[int] = []
        for paths, pieces, track in self.parts:
            stamps, durations = track.stamps() if track else [], Counter[int]()
            for number, start, end in pieces:
                durations[number] += stamps[end] - stamps[start]
            found += (durations[number] for number in range(len(paths)))
        return found


class CaptureListener(Listener):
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
    """Note these ranges if they are being captured. Returns where to mark their boundaries, if wanted."""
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
