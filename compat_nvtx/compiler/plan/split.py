"""Track which piece of a split graph is running, for backends that use ``split_module``, such as vLLM."""

import functools
import json
from collections.abc import Callable
from typing import Any

from ...internals.skip_dynamo import call_without_dynamo, never_compiled, without_dynamo
from ...listeners.device.captures import any_capture
from ...listeners.nvtx.emitters import emitter_for_label
from ...listeners.open_ranges.calls import Call, SplitCall
from . import tags
from .outcome import cannot_follow
from .plan import EQUAL_PIECES, Plan
from .targets import Slots, ranges_for

_OUT_OF_ORDER = "the backend does not run each of the equal pieces of its graph once"


def register(number: int, pieces: list[tuple[tags.Scopes, tags.Scopes]]) -> None:
    """Record the identical pieces that share the code with id ``number``, in execution order.

    Each item holds a piece's arguments, and the ranges around the whole of the piece that runs after it.
    """
    EQUAL_PIECES[number] = (
        json.dumps([[tags.encode([path]) for path in each] for each in pieces]).encode().hex()
    )


@functools.lru_cache(256)
def _pieces_in(text: str) -> list[tuple[str, str]]:
    return [tuple(each) for each in json.loads(bytes.fromhex(text))] if text else []


class SplitGraph:
    """Tracks the pieces of a split graph for one ``Frame``.

    Identical pieces share their compiled code, so the runtime counts the runs of that code to tell which
    piece is running, and therefore which range names apply.
    """

    @never_compiled
    def __init__(self) -> None:
        self._pending: dict[int, list[tuple[str, str]]] = {}
        """Maps each shared-code id to its pieces that have not run yet, in reverse order."""
        self._running: tuple[str, str] | None = None
        self._between: list[Call] = []

    @never_compiled
    def call(self, plan: Plan) -> str | None:
        """Return the tag with the running piece's arguments, moving to the next piece if none is running."""
        if self._running is None:
            if plan.shared not in self._pending:
                self._pending[plan.shared] = call_without_dynamo(_pieces_in, plan.equal_pieces)[::-1]
            if not self._pending[plan.shared]:
                call_without_dynamo(cannot_follow, _OUT_OF_ORDER)
                return None
            self._running = self._pending[plan.shared].pop()
        return self._running[0]

    @never_compiled
    def before_function(self) -> tuple[str, str] | None:
        """Close the ranges of ``open_between``, and return the running piece for ``after_function``."""
        while self._between:
            self._between.pop().close()
        outer, self._running = self._running, None
        return outer

    @never_compiled
    def after_function(self, outer: tuple[str, str] | None) -> str | None:
        """Restore the piece ``outer``. If a piece just ended, return the tag around the next one, if any."""
        ended, self._running = self._running, outer
        return None if ended is None or ended[1] == tags.OUTSIDE else ended[1]

    @without_dynamo
    def open_between(self, tag: str, slots: Slots, pieces: Callable[[Any], SplitCall]) -> None:
        """Open the next piece's ranges, since the backend may run it eagerly, as vLLM runs attention."""
        for instance, label in () if any_capture() else _ranges_for(tag, slots):
            self._between.append(Call(emitter_for_label(label), pieces(instance)))
            self._between[-1].open()

    @without_dynamo
    def finish(self) -> None:
        self.before_function()
        if any(self._pending.values()):
            cannot_follow(_OUT_OF_ORDER)


@functools.lru_cache(1024)
def _ranges_for(tag: str, slots: Slots) -> list[tuple[object, Any]]:
    return ranges_for(Plan(), tag, slots)
