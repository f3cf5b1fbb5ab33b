"""The totals of every range path of a process."""

import threading

from ..device.tracks import Streams
from ..open_ranges.calls import Pieces, RangePath, open_calls, path_of
from ..open_ranges.runs import Run
from .sums import Summary, Totals

MAX_PATHS = 10_000
MAX_DEPTH = 100
OVERFLOW = "(other ranges)"


class Tree:
    def __init__(self) -> None:
        # Reentrant: the garbage collector can close a generator's range, and a signal handler can report,
        # wherever a call returns or a loop turns. So no index or key is used past a call.
        self.lock = threading.RLock()
        self.root = Totals((), warm=True)
        self.unlisted = Totals((OVERFLOW, OVERFLOW), warm=True)
        """Takes whatever runs inside an overflow row, whose time already holds it."""
        self._paths: dict[RangePath, Totals] = {}
        self._warm: set[RangePath] = set()

    def child(self, parent: Totals, name: str) -> Totals:
        if found := parent.children.get(name):
            return found
        with self.lock:
            parent = self._current(parent)
            if parent.path[-1:] == (OVERFLOW,):
                return self.unlisted
            if name not in parent.children and (
                len(self._paths) >= MAX_PATHS or len(parent.path) >= MAX_DEPTH
            ):
                name = OVERFLOW
            if (found := parent.children.get(name)) is None:
                path = (*parent.path, name)
                warm = path in self._warm or name == OVERFLOW
                found = Totals(path, warm=warm, is_late=parent.is_past_its_first_call())
                if not parent.room:  # a signal handler has reset the tree meanwhile
                    return self.child(parent, name)
                parent.children[name] = self._paths[path] = found
            return found

    def descend(self, totals: Totals, names: RangePath) -> Totals:
        for name in names:
            totals = self.child(totals, name)
        return totals

    def innermost(self) -> Totals:
        """The totals of the path around the running code, whose ranges may be older than the timing."""
        totals, unknown = self.root, []
        for call in open_calls():
            if (known := call.totals) is not None:
                totals = known
                break
            unknown.append(call)
        while unknown:
            totals = self.descend(totals, path_of([call := unknown.pop()]))
            if not isinstance(call, Run):  # whose ranges change
                call.totals = totals
        return totals

    def _current(self, totals: Totals) -> Totals:
        """The totals that have taken the place of these, if a reset has come since they were looked up."""
        return totals if totals.room else self.descend(self.root, totals.path)

    def add(
        self,
        totals: Totals,
        duration: int,
        compiling: int = 0,
        pieces: Pieces | None = None,
        *,
        host: int | None = None,
        streams: Streams | None = None,
        is_first: bool = False,
    ) -> None:
        """Count a call, or a piece of one. If ``host`` is given, ``duration`` is by a device's clock."""
        if pieces is not None and not pieces.is_timed:
            return
        with self.lock:
            totals = self._current(totals)
            if host is not None:
                totals.host_less_device += host - duration
            if streams is not None:
                totals.by_streams[streams] += duration
            if is_first:
                totals.set_apart += duration
            if compiling:
                totals.compiling += min(compiling, duration)
            if pieces is not None and totals in pieces.numbers:
                totals.extend(pieces.numbers[totals], duration, first=compiling > 0 or is_first)
                return
            if pieces is not None:
                pieces.numbers[totals] = totals.next_number()
            if host is not None:
                totals.on_device += 1
            totals.recent.append(~duration if compiling or is_first else duration)
            if len(totals.recent) > totals.room:
                self._make_room(totals)

    def _make_room(self, totals: Totals) -> None:
        current = self._current(totals)
        if current is not totals:  # a signal handler has reset the tree meanwhile
            current.recent += totals.take(len(totals.recent))
        current.compact()

    def add_many(self, totals: Totals, durations: list[int], *, host: int | None) -> None:
        with self.lock:
            totals = self._current(totals)
            totals.recent += durations
            if host is not None:
                totals.on_device += len(durations)
                totals.host_less_device += host - sum(durations)
            if len(totals.recent) > totals.room:
                self._make_room(totals)

    def add_on_streams(self, totals: Totals, streams: Streams, duration: int) -> None:
        """Note where some time that is counted anyway was measured."""
        with self.lock:
            self._current(totals).by_streams[streams] += duration

    def add_replayed(self, totals: Totals, calls: int, total: int | None) -> None:
        with self.lock:
            self._current(totals).add_replayed(calls, total)

    def mark_warm(self, totals: Totals) -> None:
        with self.lock:
            self._current(totals).warm = True

    def summarise(self, *, clear: bool = False) -> tuple[list[Summary], int]:
        """Each path, parents first, and the number of calls that have no row of their own."""
        with self.lock:
            paths, unlisted = list(self._paths.values()), self.unlisted
            if clear:
                self._paths, self.root.children = {}, {}
                self.unlisted = Totals(unlisted.path, warm=True)
                for totals in paths:
                    totals.room, totals.children = 0, {}
            summaries = [totals.summarise(drain=clear) for totals in paths]
            if clear:
                if len(self._warm) > MAX_PATHS:
                    self._warm.clear()
                self._warm.update(totals.path for totals in paths if totals.warm)
            overflow = sum(summary.count for summary in summaries if summary.path[-1] == OVERFLOW)
            return summaries, overflow + unlisted.summarise().count
