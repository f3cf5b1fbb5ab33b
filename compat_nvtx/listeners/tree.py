"""The totals of every range path of a process."""

import threading
from typing import Any

from .totals import Path, Summary, Totals

MAX_PATHS = 10_000
MAX_DEPTH = 100
OVERFLOW = "(other ranges)"

Pieces = dict[object, Any]
"""Ties the pieces of one call together: its number, under the totals of each path that it has run in."""
TIMED = "timed"
"""Also among the pieces: whether timing was on when the call began."""


def pieces_in_pass(pieces: Pieces, backward_pass: int) -> Pieces:
    """Those of the backward range of a call. Each backward pass is a call of its own."""
    if pieces.get("pass") != backward_pass:
        pieces["pass"], pieces["backward"] = backward_pass, {}
    of_backward: Pieces = pieces["backward"]
    return of_backward


class Tree:
    def __init__(self) -> None:
        # Reentrant: the garbage collector can close a generator's range, and a signal handler can report,
        # wherever a call returns or a loop turns. So no index or key is used past a call.
        self.lock = threading.RLock()
        self.root = Totals((), warm=True)
        self.unlisted = Totals((OVERFLOW, OVERFLOW), warm=True)
        """Takes whatever runs inside an overflow row, whose time already holds it."""
        self._paths: dict[Path, Totals] = {}
        self._warm: set[Path] = set()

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

    def descend(self, totals: Totals, names: Path) -> Totals:
        for name in names:
            totals = self.child(totals, name)
        return totals

    def _current(self, totals: Totals) -> Totals:
        """A range that was open during a reset still holds the old object."""
        return totals if totals.room else self.descend(self.root, totals.path)

    def make_room(self, totals: Totals) -> None:
        with self.lock:
            current = self._current(totals)
            if current is not totals:
                current.recent += totals.take(len(totals.recent))
            if len(current.recent) > current.room:
                current.fold()

    def add(
        self,
        totals: Totals,
        duration: int,
        compiling: int = 0,
        pieces: Pieces | None = None,
        *,
        host: int | None = None,
    ) -> None:
        """With the ``host``'s time, ``duration`` is a device's."""
        if pieces and pieces.get(TIMED) is False:
            return
        with self.lock:
            totals = self._current(totals)
            totals.host_less_device += 0 if host is None else host - duration
            totals.compiling += min(compiling, duration)
            if pieces and totals in pieces:
                totals.extend(pieces[totals], duration, first=compiling > 0)
                return
            call = totals.add(duration, first=compiling > 0)
            totals.on_device += host is not None
            if pieces is not None:
                pieces[totals] = call
            self.make_room(totals)

    def add_many(self, totals: Totals, durations: list[int], *, host: int | None) -> None:
        with self.lock:
            totals = self._current(totals)
            totals.recent += durations
            if host is not None:
                totals.on_device += len(durations)
                totals.host_less_device += host - sum(durations)
            self.make_room(totals)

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
