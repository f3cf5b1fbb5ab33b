"""Report ranges to Cuspy and Proton, two profilers that keep a stack of names per thread."""

import sys
from collections.abc import Callable, Iterator
from functools import partial

from ..internals import profiler
from ..internals.flags import is_symbolic
from ..util.diagnostics import warn_once
from ..util.errors import describe
from ..util.signals import reraise_from_handler
from ..util.weak import WeakTable
from .nvtx.events import prefers_the_package, tool
from .open_ranges.calls import Call, ThreadState, current
from .open_ranges.registry import Listener, Priority
from .open_ranges.runs import Run

PROTON = "triton.profiler"
_Pop = Callable[[], object]


class _Stacked(Listener):
    """A listener that keeps a profiler's per-thread stack in sync with the open ranges.

    A thread can pop only its own innermost name, so ranges that may overlap (spans) are skipped.
    """

    def __init__(self) -> None:
        self._stacks = WeakTable[ThreadState, list[tuple[Call, _Pop]]]()
        self._open: set[Call] = set()

    def push(self, call: Call) -> _Pop | None:
        """Push the call in the profiler and return the function that pops it, or None if not pushed."""
        raise NotImplementedError

    def open(self, call: Call) -> None:
        if not (call.is_span or is_symbolic()):
            self._pop_closed()  # other threads may have closed some of our calls
            self._add(call)

    def close(self, call: Call) -> None:
        if call in self._open:
            self._open.discard(call)
            self._pop_closed()

    def _add(self, call: Call) -> None:
        if pop := self.push(call):
            self._open.add(call)
            self._stacks.setdefault(current.thread, []).append((call, pop))

    def _pop_closed(self) -> None:
        """Remove closed calls from this thread's stack, and push the open ones above them again."""
        stack, popped = self._stacks.get(current.thread) or [], []
        while not self._open.issuperset(call for call, _ in stack):
            call, pop = stack.pop()
            popped.append(call)
            pop()
        for call in reversed(popped):
            if call in self._open:
                self._add(call)


class Cuspy(_Stacked):
    """The listener for Cuspy, a ``torch.profiler`` backend that needs its own annotations for kernels."""

    priority = Priority.PROFILERS

    def is_listening(self, is_timed: bool) -> bool:
        return profiler.HAS_CUSPY and profiler.is_on()

    def open(self, call: Call) -> None:
        if call.emitter.is_profiled and profiler.cuspy_observer() is not None:
            super().open(call)

    def push(self, call: Call) -> _Pop | None:
        return profiler.annotate_for_cuspy(call.emitter.name)

    def follow(self, run: Run) -> Iterator[object] | None:
        return super().follow(run) if profiler.cuspy_observer() is not None else None


class Proton(_Stacked):
    """The listener for Triton's profiler.

    Proton does not announce its sessions, so this listens from the moment Proton is imported.
    """

    def is_listening(self, is_timed: bool) -> bool:
        # Proton also sees the plain NVTX pushes that torch makes, so avoid reporting those twice.
        return prefers_the_package() or not tool.attached

    def push(self, call: Call) -> _Pop | None:
        try:
            scope = sys.modules[PROTON].scope(call.emitter.name)
            scope.__enter__()
        except Exception as error:
            reraise_from_handler(error)
            warn_once(PROTON, f"some ranges are missing from Proton's profile: {describe(error)}")
            return None
        return partial(_leave, scope.__exit__)


def _leave(exit_scope: Callable[..., object]) -> None:
    try:
        exit_scope(None, None, None)
    except Exception as error:
        reraise_from_handler(error)
        warn_once(
            PROTON,
            "a range crosses a scope of Proton's or the start of a session, so its profile may be nested"
            f" wrongly: {describe(error)}",
        )
