"""``with timing.costs():``."""

from collections.abc import Mapping

from ...diagnostics import warn_once
from ...internals.fallbacks import or_give_up
from ...internals.op_recorder import LOSS
from ...internals.unseen import unseen
from ...listeners.open_ranges.audience import audience
from ...listeners.totals.recorder import recorder
from . import peaks
from .collected import collected
from .recording import RangeMarker, Recording, begin


class Block:
    def __init__(self, given_peaks: Mapping[str, float]) -> None:
        self._given_peaks = peaks.checked(given_peaks)
        self._marker = RangeMarker()
        self._recording: Recording | None = None
        self._depth = 0

    @unseen
    def __enter__(self) -> None:
        self._depth += 1
        try:
            with or_give_up("costs", LOSS):
                self._begin()
        except BaseException:  # from a signal's handler
            self.__exit__()
            raise

    def _begin(self) -> None:
        recorder.has_costs = True
        collected.given_peaks = {**collected.given_peaks, **self._given_peaks}
        collected.before_a_report()  # which ends a recording of `run --costs`
        found = begin()
        if isinstance(found, str):
            collected.note(found)
            warn_once(found, found[0].lower() + found[1:-1])
            return
        self._recording = found
        recorder.begin_measuring()
        audience.add(self._marker)

    @unseen
    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth or self._recording is None:
            return
        recording, self._recording = self._recording, None
        try:
            with or_give_up("costs", LOSS):
                recording.end()
        finally:
            recorder.end_measuring()
            audience.remove(self._marker)
