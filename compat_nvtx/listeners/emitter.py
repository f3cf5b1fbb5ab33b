"""What opens and closes the ranges of one label."""

from types import FrameType
from typing import Any

from ..internals.frames import call_unseen, never_compiled
from ..labels import Label
from .nvtx import Events
from .stack import close_buried, thread
from .tree import Pieces


class Emitter:
    """Holds no state for a call, so one serves every thread and every depth."""

    __slots__ = ("events", "label", "pop", "push")

    def __init__(self, label: Label, events: Events) -> None:
        self.label, self.events, self.push, self.pop = label, events, events.push, events.pop

    @never_compiled
    def open(self, owner: object, pieces: Pieces | None = None) -> None:
        """Open it on this thread, until ``close(owner)``. Entries that share ``pieces`` are one call."""
        stack, push = thread.stack, self.push
        stack += ((owner, self, pieces),)
        try:
            push()
        except BaseException:  # Ctrl-C, as the call returned
            self.close(owner)
            raise

    @never_compiled
    def close(self, owner: object, pieces: Pieces | None = None) -> None:
        """With ``pieces``, the call will go on in a later entry."""
        stack, pop = thread.stack, self.pop
        if stack and stack[-1][0] is owner:
            del stack[-1]
            pop()
        else:
            call_unseen(close_buried, self, owner)

    @never_compiled
    def start(self, frame: FrameType | None = None) -> Any:
        """Start a range that may overlap others. ``frame`` is the generator or coroutine that it is in."""
        return self.events.start()

    @never_compiled
    def end(self, started: Any) -> None:
        self.events.end(started)
