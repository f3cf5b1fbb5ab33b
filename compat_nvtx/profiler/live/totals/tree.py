"""Keep the totals of every range path in a session."""

import threading
from collections.abc import Iterable

from ....kinds import MAX_DEPTH, MAX_PATHS, OVERFLOW, RangePath, Title
from ....listeners.device.tracks import Streams
from ....listeners.open_ranges.calls import SplitCall, open_calls, titles_of
from ....listeners.open_ranges.runs import Run
from .sums import LeftOut, Reason, Summary, Totals


class TotalsTree:
    """This tree has one ``Totals`` node per range path.

    The timer adds durations to it, and reports are built from ``summarise``. Paths beyond ``MAX_PATHS`` or
    ``MAX_DEPTH`` share an overflow row.
    """

    def __init__(self) -> None:
        # Reentrant: the garbage collector can close a generator's range, and a signal handler can report,
        # after any call or loop iteration. So no index or key is reused across a call.
        self.lock = threading.RLock()
        self.root = Totals(None, Title(""), (), awaits_first_call=False)
        self._unlisted = self._new_unlisted()
        self._paths: dict[RangePath, Totals] = {}
        self._called_before: set[RangePath] = set()
        """These paths had their first call before the last reset."""

    def _new_unlisted(self) -> Totals:
        """Return a sink for calls nested in an overflow row, whose time already includes them."""
        return Totals(self.root, OVERFLOW, (OVERFLOW.name, OVERFLOW.name), awaits_first_call=False)

    def child(self, parent: Totals, title: Title) -> Totals:
        if found := parent.children.get(title):
            return found
        with self.lock:
            paths = self._paths
            parent = self._current(parent)
            if parent.title == OVERFLOW:
                return self._unlisted
            is_full = len(self._paths) >= MAX_PATHS or len(parent.path) >= MAX_DEPTH
            if is_full and title not in parent.children:
                title = OVERFLOW
            if (found := parent.children.get(title)) is None:
                path = self._free_path(parent, title.name)
                is_new = path not in self._called_before and title != OVERFLOW
                found = Totals(parent, title, path, awaits_first_call=is_new)
                parent.children[title] = paths[path] = found
                if paths is not self._paths:  # a signal handler has reset the tree meanwhile
                    parent.children.pop(title, None)
                    return self.child(parent, title)
            return found

    def _free_path(self, parent: Totals, name: str) -> RangePath:
        """Return an unused path, since a user's range can share its name with a sibling of another kind."""
        while (*parent.path, name) in self._paths:
            name += " #2"
        return (*parent.path, name)

    def descend(self, totals: Totals, titles: Iterable[Title]) -> Totals:
        for title in titles:
            totals = self.child(totals, title)
        return totals

    def innermost(self) -> Totals:
        """Return the totals of the innermost open range, even if it opened before timing started."""
        totals, unknown = self.root, []
        for call in open_calls():
            if (known := call.totals) is not None and known.root is self.root:
                totals = known
                break
            unknown.append(call)
        for call in reversed(unknown):
            totals = self.descend(totals, titles_of([call]))
            if call.totals is None and not isinstance(call, Run):  # whose ranges change
                call.totals = totals
        return totals

    def _current(self, totals: Totals) -> Totals:
        """Return these totals, or their replacement if the tree was reset after they were looked up."""
        if totals.room or totals.parent is None:
            return totals
        return self.child(self._current(totals.parent), totals.title)

    def add(
        self,
        totals: Totals,
        duration: int,
        reason: Reason | None = None,
        compiling: int = 0,
        pieces: SplitCall | None = None,
        host: int | None = None,
        streams: Streams | None = None,
    ) -> None:
        """Count a call, or a piece of one. If ``host`` is given, ``duration`` is a device time."""
        if pieces is not None and not pieces.is_timed:
            return
        with self.lock:
            if not totals.room:
                totals = self._current(totals)
            if host is not None:
                totals.host_less_device += host - duration
            if streams is not None:
                totals.by_streams[streams] += duration
            if compiling:
                totals.compiling += min(compiling, duration)
            if pieces is not None:
                if totals in pieces.numbers:
                    totals.extend(pieces.numbers[totals], duration, reason)
                    return
                pieces.numbers[totals] = totals.next_number()
            if host is not None:
                totals.on_device += 1
            if totals.awaits_first_call:
                totals.awaits_first_call = False
                reason = reason or Reason.FIRST_CALL
            totals.recent.append(duration if reason is None else LeftOut(duration, reason))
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
            calls: list[int | LeftOut] = list(durations)
            if totals.awaits_first_call:
                totals.awaits_first_call = False
                calls[0] = LeftOut(durations[0], Reason.FIRST_CALL)
            totals.recent += calls
            if host is not None:
                totals.on_device += len(durations)
                totals.host_less_device += host - sum(durations)
            if len(totals.recent) > totals.room:
                self._make_room(totals)

    def add_on_streams(self, totals: Totals, streams: Streams, duration: int) -> None:
        """Record which streams an already counted duration was measured on."""
        with self.lock:
            self._current(totals).by_streams[streams] += duration

    def add_estimated(self, totals: Totals, calls: int, total: int) -> None:
        with self.lock:
            self._current(totals).add_estimated(calls, total)

    def add_estimated_piece(
        self, totals: Totals, duration: int, pieces: SplitCall | None, *, is_first: bool
    ) -> None:
        """Count a replayed piece of a call. ``is_first`` is true for one such piece of each call."""
        with self.lock:
            self.add(totals, duration, pieces=pieces, host=0)
            self._current(totals).partly_estimated += is_first

    def add_unsplit(self, totals: Totals, calls: int) -> None:
        with self.lock:
            self._current(totals).unsplit += calls

    def leave_out_the_latest(self, totals: Totals, reason: Reason) -> None:
        with self.lock:
            totals.extend(totals.next_number() - 1, 0, reason)

    def skip_first_call(self, totals: Totals) -> None:
        """Do not treat the path's next call as warm-up: its first call ran untimed, or it has no warm-up."""
        with self.lock:
            self._current(totals).awaits_first_call = False

    def summarise(self, *, clear: bool = False) -> tuple[list[Summary], int]:
        """Return each path's summary, parents first, and the number of calls without their own row."""
        with self.lock:
            paths, unlisted = list(self._paths.values()), self._unlisted
            if clear:
                self._paths, self.root.children = {}, {}
                self._unlisted = self._new_unlisted()
                for totals in paths:
                    totals.room, totals.children = 0, {}
            summaries = [totals.summarise(drain=clear) for totals in paths]
            if clear:
                if len(self._called_before) > MAX_PATHS:
                    self._called_before.clear()
                self._called_before.update(totals.path for totals in paths if not totals.awaits_first_call)
            overflow = sum(summary.count for summary in summaries if summary.title == OVERFLOW)
            return summaries, overflow + unlisted.summarise().count
