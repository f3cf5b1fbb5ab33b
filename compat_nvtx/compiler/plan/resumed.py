"""A ``with`` that a graph break has interrupted.

Dynamo leaves it before the break, enters it for the one instruction that broke the graph, and enters it
again in the code that resumes. All these pieces are one call, and what was pushed inside stays inside.
"""

from typing import Any

from ...internals.skip_dynamo import never_compiled, without_dynamo
from ...listeners.open_ranges.calls import Call, suspend_inside
from ...listeners.open_ranges.emitter import Emitter


class RangeObject:
    """What the compiler knows of the object that a live ``NVTXRangeDecorator`` returns."""

    __slots__ = ("emitter", "resumed")

    emitter: Emitter
    resumed: "Resumed | None"


class Resumed:
    """``enter`` and ``leave`` return False where the range object is used for a new call."""

    def __init__(self, waiting: list[Call], goes_on: bool) -> None:
        self._waiting = waiting
        """The interrupted calls, outermost first. There are several if the range is nested in itself."""
        self._goes_on = goes_on
        """Whether another piece follows this one."""
        self._entered: list[Call | None] = []

    def take(self) -> Call | None:
        return self._waiting.pop(0) if self._waiting else None

    @without_dynamo
    def enter(self) -> bool:
        self._entered.append(call := self.take())
        if call is None:
            return False
        call.open()
        for inner in [inner for inner in call.thread.parked if inner.parked_in is call]:
            inner.unpark()
            inner.open()
        return True

    @without_dynamo
    def leave(self, failed: bool) -> bool:
        call = self._entered.pop() if self._entered else None
        if call is None:
            return False
        if self._goes_on and not failed:
            for inner in suspend_inside(call):
                inner.park_in(call)
            self._waiting.insert(0, call)
        call.close()
        return True


class ModuleRange(RangeObject):
    """The range of a module's call, where a nested graph break can interrupt it. It only ever resumes."""

    __slots__ = ()

    @never_compiled
    def __init__(self, emitter: Emitter | None, resumed: Resumed | None = None) -> None:
        self.emitter, self.resumed = emitter, resumed  # type: ignore[assignment]  # None, if not annotated

    @never_compiled
    def __call__(self) -> "ModuleRange":
        return self

    @never_compiled
    def __enter__(self) -> None:
        if self.resumed:
            self.resumed.enter()

    @never_compiled
    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self.resumed:
            self.resumed.leave(kind is not None)


def call_in_range(context: ModuleRange, module: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Traced in place of a module's call, so that Dynamo carries the range across a break as any ``with``."""
    with context:
        return module(*args, **kwargs)
