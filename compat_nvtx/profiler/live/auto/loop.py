"""Find where each step of ``run --auto`` ends."""

from collections.abc import Hashable

from ....util.weak import WeakTable
from ..disturbances import Disturbances
from ..step_clock import StepClock
from ..step_log import Activity
from ..totals.timeline import Timeline
from ..totals.tree import TotalsTree
from . import garbage
from .sampling import Sampler


class Loop:
    """Detects the steps of the job's training or inference loop, for ``--auto``.

    The hooks tell it when data loading, a model or an optimizer begins and ends, and it drives the
    ``StepClock``. A step ends where the next one's work begins, so several optimizers in a row make one step.
    """

    def __init__(
        self, clock: StepClock, tree: TotalsTree, timeline: Timeline, disturbances: Disturbances
    ) -> None:
        self.sampler = Sampler(clock, disturbances)
        self.collections = garbage.CollectionCounter(clock, tree, timeline, disturbances)
        self._clock, clock.uses_the_device = clock, True
        self._has_optimizer = self._is_marked_by_hand = False
        self.has_trained = False
        """Until a backward pass or an optimizer has run, no call counts as an evaluation."""
        self.awaited = WeakTable[object, None]()
        """These are the optimizers that are expected in each step. The last of them to run ends the step."""
        self._stepped = WeakTable[object, None]()
        """These are the optimizers that have already run in this step."""
        self._has_stepped = False
        self._models: set[Hashable] = set()
        """These are the models that this step has called, while the job has no optimizer."""
        self.optimizers_turns = 0
        self._is_over = False
        self._has_work = False
        """This is whether the step has loaded data or called a model outside compiled code."""
        self._activity: Activity | None = None

    @property
    def goes_by_models(self) -> bool:
        """Return whether model calls delimit steps, since there is no optimizer and no ``timing.step()``."""
        return not (self._has_optimizer or self._is_marked_by_hand)

    @property
    def is_step_whole(self) -> bool:
        return self._is_over or self.goes_by_models or not (self._clock.step or self._is_marked_by_hand)

    @property
    def is_after_the_optimizer(self) -> bool:
        """Return whether the step's optimizers have run, and the next step has shown no work yet."""
        return self._is_over and self._has_stepped and not self._is_marked_by_hand

    @property
    def finished_steps(self) -> int:
        return self._clock.steps_timed + (1 if self._is_over and self._clock.is_timing else 0)

    def expect(self, optimizer: object) -> None:
        """Register a new optimizer. If another one has already run in this step, the step is over."""
        self._has_optimizer = True
        if self._has_stepped and not self._is_over:
            self._forget_idle_optimizers()
            self._is_over = True
        self.awaited[optimizer] = None
        if not self._clock.is_running:  # a step that is compiled whole shows no other beginning
            self._begin_first_step()

    def begin_loading(self) -> None:
        """Start timing a data loader. Its time goes to the activity of the next model that is called."""
        if not self._has_optimizer:
            self._is_over = bool(self._models)
        self._begin_work()
        if self._clock.activity is not None:
            self._clock.count_lap()
        self._clock.activity = "loading"

    def end_loading(self, *, is_used_up: bool) -> None:
        """Stop timing a data loader. An exhausted one begins no step, so the previous step gets its time."""
        self.end_work(or_into_the_step_before=is_used_up)
        self._clock.activity = self._activity

    def begin_model(self, model: Hashable | None, activity: Activity | None) -> None:
        """Note a model's call. Without an optimizer, calling the same ``model`` again begins a new step.

        ``model`` is None for a further layer of a method that is already running.
        """
        if model is not None:
            if not self._has_optimizer:
                self._is_over = model in self._models
            self._begin_work()
            if not self._has_optimizer:
                self._models.add(model)
        self._activity = activity
        self._clock.begin_activity(activity)

    def begin_training(self) -> None:
        self.has_trained, self._activity = True, None
        self._clock.begin_activity(None)

    def _begin_work(self) -> None:
        if self._is_over and not self._is_marked_by_hand:
            self._end_step()
        elif not (self._has_work or self._clock.has_counted):
            self._begin_first_step()
        self._has_work = True

    def _begin_first_step(self) -> None:
        garbage.unread.clear()
        self._clock.begin_lap()
        self.sampler.restart()

    def end_work(self, *, or_into_the_step_before: bool = False) -> None:
        if garbage.unread:
            self.collections.take()
        self._clock.count_lap(or_into_the_step_before=or_into_the_step_before)

    def end_optimizer(self, optimizer: object) -> None:
        self._has_optimizer = self.has_trained = True
        self.optimizers_turns += 1
        if self._is_marked_by_hand:
            self.end_work()
            return
        if optimizer in self._stepped:
            self._end_step_late(optimizer)
        self._stepped[optimizer], self._has_stepped = None, True
        if len(self._stepped) >= len(self.awaited):  # a job can have an optimizer for each weight
            self._is_over |= all(each in self._stepped for each in self.awaited.keys())
        if self._is_over and not self._has_work:
            self._end_step()
        else:
            self.end_work()

    def end_replayed_step(self) -> None:
        """Note the replay of a CUDA graph that contains the optimizer, which counts as a whole step."""
        self._is_over = not self._is_marked_by_hand
        self.end_work()

    def _end_step_late(self, optimizer: object) -> None:
        """End the step because this optimizer ran twice, and stop expecting those that did not run."""
        self._forget_idle_optimizers()
        self.awaited[optimizer] = None
        has_work = self._has_work and not self._is_over
        self._end_step()
        self._has_work = has_work

    def _forget_idle_optimizers(self) -> None:
        for optimizer in self.awaited.keys():
            if optimizer not in self._stepped:
                self.awaited.discard(optimizer)

    def end_step_by_hand(self) -> None:
        self._is_marked_by_hand = True
        self._end_step()

    def _end_step(self) -> None:
        self._stepped.clear()
        self._models.clear()
        self._activity = None
        self._is_over = self._has_work = self._has_stepped = False
        if garbage.unread:
            self.collections.take()
        self._clock.end_step()
        self.sampler.follow_the_clock()

    def what_ends_a_step(self) -> str:
        if self._is_marked_by_hand:
            return "Only timing.step() ends a step."
        if self._has_optimizer:
            return "Each step of the optimizer ends one."
        return "With no optimizer, each call of a model ends one, unless compiled code makes that call."
