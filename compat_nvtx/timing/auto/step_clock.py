"""The clock of whole steps, and of what happens in them outside any range."""

import functools
import threading
from collections import deque
from time import perf_counter_ns
from typing import NamedTuple

from ...compiler.dynamo.compile_time import is_compiling
from ...listeners.device.tracks import Track
from ...listeners.open_ranges.audience import audience
from ...listeners.open_ranges.calls import Call, Pieces, current
from ...listeners.totals.recorder import recorder
from . import garbage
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
        self._thread, self._thread_identity = current.thread, threading.get_ident()
        self._pieces = Pieces(is_timed=True)
        self._just_ended: Pieces | None = None
        """The pieces of the timed step before, until this one has work that counts."""
        self._piece: _Piece | None = None
        self._collections: deque[tuple[int, int]] = deque(maxlen=_MAX_COLLECTIONS)
        """The garbage collections of this piece that have struck no range. They count only if it does."""

    @property
    def is_running(self) -> bool:
        return self._piece is not None

    def begin_piece(self) -> None:
        if not self._may_run:
            return
        self.take_collections()
        self._thread, self._thread_identity = current.thread, threading.get_ident()
        self._collections.clear()
        is_timed = audience.is_timing and recorder.in_steps
        if is_timed:
            self.sampler.start(self._thread)
        else:
            self.sampler.stop()
        self.sampler.drop()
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

    def take_collections(self, closing: Call | None = None) -> None:
        """Count this thread's garbage collections so far, and take them out of the calls that are open."""
        thread = threading.get_ident()
        if thread != self._thread_identity:
            return
        is_timed = self._piece is not None and self._piece.is_timed and not is_compiling(thread)
        for collection in garbage.take():
            if not is_timed or collection.thread != thread or collection.began < recorder.measured_until:
                continue
            pause = collection.began, collection.ended
            if collection.struck is None:
                self._collections.append(pause)
                continue
            for call in {closing, *self._thread.open}:
                if call is not None:
                    call.pauses += (pause,)
            self._count_collection(*pause)

    def _count_collection(self, began: int, ended: int) -> None:
        tree = recorder.tree
        tree.mark_warm(totals := tree.child(tree.root, GARBAGE))  # no collection warms the next one up
        tree.add(totals, ended - began, is_first=not recorder.step)
        recorder.timeline.calls.append((GARBAGE, began, ended, self._thread.id, None))

    def _count(self, pieces: Pieces) -> None:
        if self._piece is None:
            return
        self.has_counted = True
        self.take_collections()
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
