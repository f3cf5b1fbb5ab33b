"""Where each step of ``run --auto`` ends."""

import contextlib
import os
from collections.abc import Iterator

from ...weak import WeakTable
from .step_clock import StepClock


class _Steps:
    """A step ends where the next one's work begins, so that several optimizers in a row are one."""

    def __init__(self) -> None:
        self.is_on = False
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.has_optimizer = self.is_marked_by_hand = False
        self.clock = StepClock()
        self._awaited = WeakTable[object, None]()
        """The optimizers that take turns. The last of them to step ends the step."""
        self._seen: set[object] = set()
        """The optimizers, or with none the models, of this step."""
        self._is_over = False
        self._has_work = False
        """Whether this step has loaded data or called a model outside compiled code."""

    def activate(self) -> None:
        self.is_on = True
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._after_fork)

    def _after_fork(self) -> None:
        self.clock.sampler.stop()
        self._start_afresh()

    @contextlib.contextmanager
    def set_aside(self) -> Iterator[None]:
        """The models and optimizers of the block neither begin nor end a step of the job."""
        kept = vars(self).copy()
        self._start_afresh()
        self.is_marked_by_hand, self.clock = True, StepClock(may_run=False)
        try:
            yield
        finally:
            vars(self).update(kept)

    def expect(self, optimizer: object) -> None:
        self._seen = self._seen if self.has_optimizer else set()
        self.has_optimizer = True
        self._awaited[optimizer] = None
        if not self.clock.is_running:  # a step that is compiled whole shows no other beginning
            self.clock.begin_piece()

    def begin_work(self, model: object) -> None:
        """Before data loading, or a call of a model."""
        if not self.has_optimizer:
            self._is_over = bool(self._seen) if model is None else model in self._seen
        if self._is_over and not self.is_marked_by_hand:
            self.end_step()
        elif not (self._has_work or self.clock.has_counted):
            self.clock.begin_piece()
        self._has_work = True
        if model is not None and not self.has_optimizer:
            self._seen.add(model)

    def end_optimizer(self, optimizer: object) -> None:
        self.has_optimizer = True
        if self.is_marked_by_hand:
            return self.clock.count_so_far()
        if id(optimizer) in self._seen:  # the others have missed their turn, so the step ends late
            for other in self._awaited.keys():
                if id(other) not in self._seen:
                    self._awaited.discard(other)
            self._awaited[optimizer] = None
            has_work = self._has_work and not self._is_over
            self.end_step()
            self._has_work = has_work
        self._seen.add(id(optimizer))
        self._is_over |= self._seen.issuperset(map(id, self._awaited.keys()))
        if self._is_over and not self._has_work:
            self.end_step()
        else:
            self.clock.count_so_far()

    def end_loader(self) -> None:
        """A loader that is used up begins no step, so the wait for that belongs to the one before."""
        self.clock.count_to_last_work()

    def end_by_hand(self) -> None:
        self.is_marked_by_hand = True
        self.end_step()

    def end_step(self) -> None:
        self._seen = set()
        self._is_over = self._has_work = False
        self.clock.next_step()

    def why_none(self) -> str:
        if not self.is_on:
            return "Only timing.step() ends a step, unless you pass --auto."
        if self.is_marked_by_hand:
            return "Only timing.step() ends a step."
        if self.has_optimizer:
            return "Each step of the optimizer ends one."
        return "With no optimizer, each call of a model ends one, unless compiled code makes that call."


steps = _Steps()
