"""Implement the context manager that ``timing.costs()`` returns."""

import contextlib
import weakref
from collections.abc import Mapping

from ....internals.fallbacks import warning_on_failure
from ....internals.skip_dynamo import without_dynamo
from ....listeners.open_ranges.registry import registry
from ....util.diagnostics import warn_once
from ...ops.op_recorder import LOSS
from ...record.costs import check_peaks
from ..session import sessions
from .range_marks import RangeMarker
from .recording import Recording, begin


class Block:
    """This context manager records kernels and memory while it is open, for ``costs`` and ``profile``."""

    def __init__(self, given_peaks: Mapping[str, float]) -> None:
        check_peaks(given_peaks)
        self._given_peaks = dict(given_peaks)
        self._entered: list[contextlib.ExitStack] = []

    @without_dynamo
    def __enter__(self) -> None:
        with contextlib.ExitStack() as undo:
            with warning_on_failure("costs", LOSS):
                self._begin(undo)
            self._entered.append(undo.pop_all())

    def _begin(self, undo: contextlib.ExitStack) -> None:
        costs = sessions.current.keep_costs()
        costs.give_peaks(self._given_peaks)
        costs.finish_measuring()  # `run --costs` may be measuring already
        found = begin(sessions.current)
        if isinstance(found, str):
            costs.note(found)
            warn_once(found, found[0].lower() + found[1:-1])
            return
        found.block = weakref.ref(self)
        undo.callback(_end, found)
        undo.callback(sessions.begin(sessions.current.turned_on()))
        undo.enter_context(registry.listening(RangeMarker()))

    @without_dynamo
    def __exit__(self, *_: object) -> None:
        self._entered.pop().close()


def _end(recording: Recording) -> None:
    with warning_on_failure("costs", LOSS):
        recording.end()
