"""Where each step of ``run --auto`` ends."""

from ....util.weak import WeakTable
from ..disturbances import Disturbances
from ..step_clock import StepClock
from ..totals.timeline import Timeline
from ..totals.tree import TotalsTree
from .gaps import Gaps


class Loop:
    """A step ends where the next one's work begins, so that several optimizers in a row are one."""

    def __init__(
        self, clock: StepClock, tree: TotalsTree, timeline: Timeline, disturbances: Disturbances
    ) -> None:
        self.gaps = Gaps(clock, tree, timeline, disturbances)
        self._clock = clock
        clock.be_watched_by(self.gaps)
        self._has_optimizer = self._is_marked_by_hand = False
        self._awaited = WeakTable[object, None]()
        """The optimizers that take turns. The last of them to step ends the step."""
        self._seen: set[int] = set()
        """The ids of the optimizers, or with none of the models, of this step."""
        self.optimizers_turns = 0
        self._is_over = False
        self._has_work = False
        """Whether this step has loaded data or called a model outside compiled code."""

    @property
    def goes_by_models(self) -> bool:
        return not (self._has_optimizer or self._is_marked_by_hand)

    @property
    def finished_steps(self) -> int:
        return self._clock.steps_timed + (1 if self._is_over and self._clock.is_timing else 0)

    def expect(self, optimizer: object) -> None:
        if not self._has_optimizer:
            self._has_optimizer, self._seen = True, set()
        self._awaited[optimizer] = None
        if not self._clock.is_running:  # a step that is compiled whole shows no other beginning
            self._clock.begin_piece()

    def begin_loading(self) -> None:
        if not self._has_optimizer:
            self._is_over = bool(self._seen)
        self._begin_work()

    def begin_model(self, model: object) -> None:
        if not self._has_optimizer:
            self._is_over = id(model) in self._seen
        self._begin_work()
        if not self._has_optimizer:
            self._seen.add(id(model))

    def _begin_work(self) -> None:
        if self._is_over and not self._is_marked_by_hand:
            self._end_step()
        elif not (self._has_work or self._clock.has_counted):
            self._clock.begin_piece()
        self._has_work = True

    def end_work(self) -> None:
        self._clock.count_so_far()

    def end_loader(self) -> None:
        """A loader that is used up begins no step, so the wait for that belongs to the one before."""
        self._clock.count_to_last_work()

    def end_optimizer(self, optimizer: object) -> None:
        self._has_optimizer = True
        self.optimizers_turns += 1
        if self._is_marked_by_hand:
            self.end_work()
            return
        if id(optimizer) in self._seen:
            self._end_step_late(optimizer)
        self._seen.add(id(optimizer))
        if len(self._seen) >= len(self._awaited):  # a job can have an optimizer for each weight
            self._is_over |= self._seen.issuperset(map(id, self._awaited.keys()))
        if self._is_over and not self._has_work:
            self._end_step()
        else:
            self.end_work()

    def _end_step_late(self, optimizer: object) -> None:
        """It steps again, so the others have missed their turn."""
        for other in self._awaited.keys():
            if id(other) not in self._seen:
                self._awaited.discard(other)
        self._awaited[optimizer] = None
        has_work = self._has_work and not self._is_over
        self._end_step()
        self._has_work = has_work

    def end_step_by_hand(self) -> None:
        self._is_marked_by_hand = True
        self._end_step()

    def _end_step(self) -> None:
        self._seen = set()
        self._is_over = self._has_work = False
        self._clock.end_step()

    def what_ends_a_step(self) -> str:
        if self._is_marked_by_hand:
            return "Only timing.step() ends a step."
        if self._has_optimizer:
            return "Each step of the optimizer ends one."
        return "With no optimizer, each call of a model ends one, unless compiled code makes that call."
