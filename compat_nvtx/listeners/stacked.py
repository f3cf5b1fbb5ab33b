"""The listeners for two profilers that keep a stack of names for each thread: Cuspy and Proton."""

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
    """Keeps such a stack true. A thread can pop only its own innermost name, so spans are left out."""

    def __init__(self) -> None:
        self._stacks = WeakTable[ThreadState, list[tuple[Call, _Pop]]]()
        self._open: set[Call] = set()

    def push(self, call: Call) -> _Pop | None:
        """Tell the profiler of the call, if it wants that, and return what pops it."""
        raise NotImplementedError

    def open(self, call: Call) -> None:
        if not (call.is_span or is_symbolic()):
            self._pop_closed()  # by other threads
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
        stack, popped = self._stacks.get(current.thread) or [], []
        while not self._open.issuperset(call for call, _ in stack):
            call, pop = stack.pop()
            popped.append(call)
            pop()
        for call in reversed(popped):
            if call in self._open:
                self._add(call)


class Cuspy(_Stacked):
    """The backend of ``torch.profiler`` that finds a kernel's range by annotations of its own."""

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
    """Triton's profiler. It does not announce a session, so this listens from its import on."""

    def is_listening(self, is_timed: bool) -> bool:
        # Of NVTX it hears only the plain pushes that torch makes, and those must not count twice.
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
