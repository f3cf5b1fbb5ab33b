"""Whether the steps have come to do more than the measured one, as when a job unfreezes layers."""

from collections import Counter
from collections.abc import Iterable

from ....kinds import RangePath


class StepCalls:
    """It goes by calls and not by time or memory, so that identical runs measure the same steps."""

    def __init__(self) -> None:
        self._of_this_step = Counter[RangePath]()
        self._most_measured = Counter[RangePath]()
        self._called_more_often: set[RangePath] = set()
        self._replaced_when_measured = self._replaced_before = 0
        self.have_changed = False
        """Whether both of the last two steps differed. One may be an exception, or a new model's warm-up."""

    def note(self, paths: Iterable[RangePath]) -> None:
        self._of_this_step.update(paths)

    def end_step(self, models_replaced: int, *, was_measured: bool) -> None:
        calls, self._of_this_step = self._of_this_step.copy(), Counter()
        if was_measured:
            self._most_measured |= calls
            self._replaced_when_measured = models_replaced
        has_another_model = self._replaced_before > self._replaced_when_measured
        self._replaced_before = models_replaced
        before, self._called_more_often = self._called_more_often, set(calls - self._most_measured)
        self.have_changed = has_another_model or not before.isdisjoint(self._called_more_often)
