"""Continue a ``with`` block that a graph break has interrupted.

Dynamo exits the block before the break, enters it for the instruction that broke the graph, and enters it
again in the resume function. These pieces count as one call, and ranges pushed inside it stay inside it.
"""

from typing import Any

from ...internals.skip_dynamo import never_compiled, without_dynamo
from ...listeners.open_ranges.calls import Call, suspend_inside
from ...listeners.open_ranges.emitter import Emitter


class RangeObject:
    """The base class by which the compiler recognizes what ``NVTXRangeDecorator`` returns when enabled."""

    __slots__ = ("emitter", "resumed")

    emitter: Emitter
    resumed: "Resumed | None"


class Resumed:
    """Reopens and closes the interrupted calls of one range object after a graph break.

    ``enter`` and ``leave`` return False if there is no call to resume, which means that the range object is
    being used for a new call.
    """

    def __init__(self, waiting: list[Call], goes_on: bool) -> None:
        self._waiting = waiting
        """The interrupted calls, outermost first. There are several if the range is nested in itself."""
        self._goes_on = goes_on
        """Whether the block is entered again after this exit, in Dynamo's resume function."""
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
    """Resumes a module's range after a graph break inside the module. It never starts a new call."""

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
    """Call a module inside a ``with``, so that Dynamo carries its range across a nested graph break."""
    with context:
        return module(*args, **kwargs)
