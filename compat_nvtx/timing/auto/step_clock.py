"""The clock of whole steps, and of what happens in them outside any range."""

import functools
import threading
from collections import deque
from time import perf_counter_ns
from typing import NamedTuple

from ...listeners.device.tracks import Track
from ...listeners.open_ranges.audience import audience
from ...listeners.open_ranges.calls import Pieces, current
from ...listeners.totals.recorder import recorder
from .outside import GARBAGE, OUTSIDE
from .sampling import Sampler

_MAX_COLLECTIONS = 10_000


class _Piece(NamedTuple):
    start: int
    compile_time: int
    track: Track | None
    is_timed: bool


class StepClock:
    """Times a step piece by piece, up to its latest work, so what a script does after its loop is in none."""

    def __init__(self, *, may_run: bool = True) -> None:
        self._may_run = may_run
        self.has_counted = False
        self.sampler = Sampler()
        self._thread = current.thread
        self._pieces = Pieces(is_timed=True)
        self._just_ended: Pieces | None = None
        """The pieces of the timed step before, until this one has work that counts."""
        self._piece: _Piece | None = None
        self._collections: deque[tuple[int, int]] = deque(maxlen=_MAX_COLLECTIONS)
        """The garbage collections of this piece that have struck no range. They count only if it does."""

    @property
    def is_running(self) -> bool:
        return self._piece is not None

    def is_timing_this_thread(self) -> bool:
        return (
            self._piece is not None and self._piece.is_timed and self._thread.id == threading.get_native_id()
        )

    def begin_piece(self) -> None:
        if not self._may_run:
            return
        self._thread = current.thread
        self._collections.clear()
        self.sampler.start(self._thread)
        self.sampler.drop()
        is_timed = audience.is_timing and recorder.in_steps
        track = recorder.device.start() if is_timed else None
        self._piece = _Piece(perf_counter_ns(), self._thread.compile_time, track, is_timed)

    def count_so_far(self) -> None:
        self._just_ended = None
        self._count(self._pieces)

    def count_to_last_work(self) -> None:
        """Count the time so far, into the step before if this one has had no work yet."""
        self._count(self._pieces if self._just_ended is None else self._just_ended)

    def next_step(self) -> None:
        self.count_so_far()
        self._just_ended = self._pieces if audience.is_timing and recorder.in_steps else None
        self._pieces, self.has_counted = Pieces(is_timed=True), True
        recorder.next_step()
        self.begin_piece()

    def add_collection(self, began: int, ended: int, *, is_in_a_range: bool) -> None:
        if is_in_a_range:
            self._count_collection(began, ended)
        else:
            self._collections.append((began, ended))

    def _count_collection(self, began: int, ended: int) -> None:
        tree = recorder.tree
        tree.mark_warm(totals := tree.child(tree.root, GARBAGE))  # no collection warms the next one up
        tree.add(totals, ended - began, is_first=not recorder.step)
        recorder.timeline.calls.append((GARBAGE, began, ended, self._thread.id, None))

    def _count(self, pieces: Pieces) -> None:
        if self._piece is None:
            return
        self.has_counted = True
        (start, compiling, track, is_timed), tree = self._piece, recorder.tree
        on_host, compiling = perf_counter_ns() - start, self._thread.compile_time - compiling
        totals = tree.child(tree.root, OUTSIDE)
        is_measured = start < recorder.measured_until
        add = functools.partial(tree.add, totals, compiling=compiling, pieces=pieces, is_first=is_measured)
        if track is not None:
            recorder.device.stop(track, lambda time: add(time, host=on_host, streams=track.streams()))
        elif is_timed:
            add(on_host)
        else:
            tree.mark_warm(totals)
        if is_timed and not is_measured:
            self.sampler.keep(is_later=recorder.step > 0)
        while self._collections:
            self._count_collection(*self._collections.popleft())
        self.begin_piece()
