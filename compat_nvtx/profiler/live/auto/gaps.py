"""What happens in a step besides its ranges: garbage collections, and the functions that run between them."""

import threading
from collections import deque

from ....compiler.dynamo.compile_time import is_compiling
from ....kinds import GARBAGE
from ....listeners.open_ranges.calls import Call, current
from ..disturbances import Disturbances
from ..step_clock import StepClock
from ..totals.sums import Reason
from ..totals.timeline import Timeline
from ..totals.tree import TotalsTree
from . import garbage
from .sampling import Sampler

_MAX_COLLECTIONS = 10_000


class Gaps:
    """A ``StepWatcher``."""

    def __init__(
        self, clock: StepClock, tree: TotalsTree, timeline: Timeline, disturbances: Disturbances
    ) -> None:
        self.sampler = Sampler()
        self._clock, self._tree, self._timeline, self._disturbances = clock, tree, timeline, disturbances
        self._thread, self._thread_identity, self._is_timed = current.thread, threading.get_ident(), False
        self._collections: deque[garbage.Collection] = deque(maxlen=_MAX_COLLECTIONS)
        """Those of this piece that have struck no range. They count only if the piece does."""

    def piece_begins(self, *, is_timed: bool) -> None:
        self.take_collections()
        self._collections.clear()
        self._thread, self._thread_identity, self._is_timed = current.thread, threading.get_ident(), is_timed
        if is_timed:
            self.sampler.start(self._thread)
        else:
            self.sampler.stop()
        self.sampler.drop()

    def piece_ends(self, *, is_steady: bool) -> None:
        if is_steady:
            self.sampler.keep(is_later=self._clock.step > 0)
        self.take_collections()
        while self._collections:
            self._count(self._collections.popleft())

    def take_collections(self, closing: Call | None = None) -> None:
        """Count this thread's garbage collections so far, and take them out of the calls that are open."""
        thread = threading.get_ident()
        if thread != self._thread_identity:
            return
        for collection in garbage.take():
            is_ours = self._is_timed and collection.thread == thread
            if not is_ours or is_compiling(thread) or collection.began < self._disturbances.measured_until:
                continue
            if collection.struck is None:
                self._collections.append(collection)
                continue
            for call in {closing, *self._thread.open}:
                if call is not None:
                    call.note_pause(collection.began, collection.ended)
            self._count(collection)

    def _count(self, collection: garbage.Collection) -> None:
        """No collection warms the next one up, but the first step has far more of them than any other."""
        self._tree.skip_first_call(totals := self._tree.child(self._tree.root, GARBAGE))
        reason = None if self._clock.step else Reason.FIRST_CALL
        self._tree.add(totals, collection.ended - collection.began, reason)
        self._timeline.calls.append((GARBAGE.name, collection.began, collection.ended, self._thread.id, None))
