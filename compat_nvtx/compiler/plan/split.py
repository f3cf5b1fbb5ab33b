"""The pieces of a split graph, while one call of their frame runs them."""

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
    """For each of some equal pieces, in order: the path with its arguments, and that of the next piece."""
    EQUAL_PIECES[number] = (
        json.dumps([[tags.encode([path]) for path in each] for each in pieces]).encode().hex()
    )


@functools.lru_cache(256)
def _pieces_in(text: str) -> list[tuple[str, str]]:
    return [tuple(each) for each in json.loads(bytes.fromhex(text))] if text else []


class SplitGraph:
    """Equal pieces share their code, so only the order of its runs tells which piece is running."""

    @never_compiled
    def __init__(self) -> None:
        self._to_come: dict[int, list[tuple[str, str]]] = {}
        """For the code of some equal pieces, those that have not run yet, the next one last."""
        self._running: tuple[str, str] | None = None
        self._between: list[Call] = []

    @never_compiled
    def call(self, plan: Plan) -> str | None:
        """The tag that holds the running piece's arguments. Its first function counts the run."""
        if self._running is None:
            if plan.shared not in self._to_come:
                self._to_come[plan.shared] = call_without_dynamo(_pieces_in, plan.equal_pieces)[::-1]
            if not self._to_come[plan.shared]:
                call_without_dynamo(cannot_follow, _OUT_OF_ORDER)
                return None
            self._running = self._to_come[plan.shared].pop()
        return self._running[0]

    @never_compiled
    def before_function(self) -> tuple[str, str] | None:
        """Returns the piece that calls the function, if one does."""
        while self._between:
            self._between.pop().close()
        outer, self._running = self._running, None
        return outer

    @never_compiled
    def after_function(self, outer: tuple[str, str] | None) -> str | None:
        """If the function was a piece, returns the tag of the next one, unless that has no ranges."""
        ended, self._running = self._running, outer
        return None if ended is None or ended[1] == tags.OUTSIDE else ended[1]

    @without_dynamo
    def open_between(self, tag: str, slots: Slots, pieces: Callable[[Any], SplitCall]) -> None:
        """Open the ranges of the next piece. The backend may run it as plain ops, as vLLM does attention."""
        for instance, label in () if any_capture() else _ranges_for(tag, slots):
            self._between.append(Call(emitter_for_label(label), pieces(instance)))
            self._between[-1].open()

    @without_dynamo
    def finish(self) -> None:
        self.before_function()
        if any(self._to_come.values()):
            cannot_follow(_OUT_OF_ORDER)


@functools.lru_cache(1024)
def _ranges_for(tag: str, slots: Slots) -> list[tuple[object, Any]]:
    return ranges_for(Plan(), tag, slots)
