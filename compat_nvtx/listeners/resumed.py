"""A ``with`` that a graph break has interrupted.

Dynamo leaves it before the break, enters it for the one instruction that broke the graph, and enters it
again in the code that resumes. All these pieces are one call, and what was pushed inside stays inside.
"""

from .emitter import Emitter
from .stack import Call, position_of, suspend_from, thread


class RangeObject:
    """What the compiler knows of the object that a live ``NVTXRangeDecorator`` returns."""

    __slots__ = ("emitter", "resumed")

    emitter: Emitter
    resumed: "Resumed | None"


class Resumed:
    def __init__(self, emitter: Emitter, waiting: list[Call], goes_on: bool) -> None:
        self._emitter = emitter
        self._waiting = waiting
        """The interrupted calls, outermost first. There are several if the range is nested in itself."""
        self._goes_on = goes_on
        """Whether another piece follows this one."""
        self._entered: list[Call | None] = []

    def take(self) -> Call | None:
        return self._waiting.pop(0) if self._waiting else None

    def enter(self) -> None:
        call = self.take()
        self._entered.append(call)
        if call is None:
            return self._emitter.open(self._emitter)
        call.open()
        for inner in [inner for inner in thread.parked if inner.parked_in is call]:
            thread.parked.remove(inner)
            inner.open()

    def exit(self, failed: bool) -> None:
        call = self._entered.pop() if self._entered else None
        if call is None:
            return self._emitter.close(self._emitter)
        if self._goes_on and not failed and (position := position_of(call)) is not None:
            for inner in suspend_from(position + 1):
                inner.park_in(call)
            self._waiting.insert(0, call)
        self._emitter.close(call)
