"""The ranges inside a CUDA graph. No Python runs when it is replayed, so they are noted at its capture."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ..diagnostics import warn_once
from ..environment import TORCH
from ..internals.cuda_graphs import Capture
from ..settings import SETTINGS, TIME_GRAPHS
from .events import Track
from .open_paths import names_of, open_entries
from .script import Piece
from .totals import Path


class Part(NamedTuple):
    """An eager range, or a run of compiled code."""

    paths: Sequence[Path]
    """For each range, from the outermost one inside the graph."""
    pieces: Sequence[Piece]
    track: Track | None


class CapturedRanges:
    def __init__(self) -> None:
        self.device = torch.cuda.current_device()
        """A replay goes to this one's current stream, whichever device is current then."""
        self.parts: list[Part] = []
        self.sample: list[float] | None = None
        """The part of the last replay that was read which each range took, from 0 to 1."""
        self.samples = self.replays_since_sample = 0
        self.latest: object = None
        """What ``replays`` keeps of the last replay, while the events still hold its times."""

    def paths(self) -> list[Path]:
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


def note(capture: Capture, paths: Sequence[Path], pieces: Sequence[Piece]) -> Track | None:
    """These ranges are about to be captured. Returns where to mark their boundaries, if that is wanted."""
    above = names_of(entry for entry in open_entries() if entry[4] >= capture.began)
    track = Track(capturing=capture.stream) if _wants_events() else None
    capture.notes = capture.notes or CapturedRanges()
    capture.notes.parts.append(Part([above + path for path in paths], pieces, track))
    return track


def _wants_events() -> bool:
    is_possible = TORCH >= (2, 8) and not torch.version.hip
    if SETTINGS.time_graphs and not is_possible:
        warn_once(TIME_GRAPHS, f"{TIME_GRAPHS} needs torch 2.8 and NVIDIA's CUDA, so replays are not split")
    return SETTINGS.time_graphs and is_possible
