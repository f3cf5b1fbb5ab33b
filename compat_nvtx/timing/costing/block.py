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
        self._entered: list[tuple[Recording, RangeMarker, bool] | None] = []

    @unseen
    def __enter__(self) -> None:
        self._entered.append(None)
        recorder.has_costs = True
        collected.given_peaks = {**collected.given_peaks, **self._given_peaks}
        with or_give_up("costs", LOSS):
            collected.before_a_report()  # which ends a recording of `run --costs`
            if isinstance(found := begin(), str):
                collected.note(found)
                warn_once(found, found[0].lower() + found[1:-1])
                return
            self._entered[-1] = found, (marker := RangeMarker()), audience.is_timing
            recorder.switch(True)
            audience.add(marker)

    @unseen
    def __exit__(self, *_: object) -> None:
        if entered := self._entered.pop():
            recording, marker, was_timing = entered
            audience.remove(marker)
            recorder.switch(was_timing and audience.is_timing)
            with or_give_up("costs", LOSS):
                recording.end()
