"""Whether the steps have come to do more than the measured one, as when a job unfreezes layers."""

from collections import Counter
from collections.abc import Iterable

from ...kinds import RangePath


class StepCalls:
    """It goes by calls and not by time or memory, so that identical runs measure the same steps."""

    def __init__(self) -> None:
        self._of_this_step = Counter[RangePath]()
        self._most_measured = Counter[RangePath]()
        self._called_more_often: set[RangePath] = set()
        self.have_changed = False
        """Whether each of the last two steps called some range more often. One may be an exception."""

    def note(self, paths: Iterable[RangePath]) -> None:
        self._of_this_step.update(paths)

    def end_step(self, *, was_measured: bool) -> None:
        calls, self._of_this_step = self._of_this_step.copy(), Counter()
        if was_measured:
            self._most_measured |= calls
        before, self._called_more_often = self._called_more_often, set(calls - self._most_measured)
        self.have_changed = not before.isdisjoint(self._called_more_often)
