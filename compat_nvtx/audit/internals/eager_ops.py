"""Count the ops that run outside graphs.

This uses the CPU profiler, since a dispatch or function mode would change what compiles. The profiler is
paused inside graphs and while compiling, so every op that it records ran eagerly.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd import profiler

from ...compiler.observe.hooks import watch
from ...internals import kineto
from ...internals.patches import temporarily


class EagerOpCounter:
    """Counts the eager ops between ``start`` and ``stop``, which ``Watcher`` calls around a compiled call.

    Only one profiler can run at a time. If the program uses its own, counting stops and ``unknown_because``
    says why.
    """

    def __init__(self) -> None:
        self.unknown_because: str | None = None
        self._running = self._paused = False

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Within the block, stop counting as soon as the program starts a profiler of its own."""

        def stop_counting(*_: object, **__: object) -> None:
            self.stop()
            self.unknown_because = "the program runs torch.profiler, and only one profiler can run"

        with temporarily(watch(f"{profiler.__name__}:_prepare_profiler", stop_counting)):
            try:
                yield
            finally:
                self.stop()

    def start(self) -> None:
        if kineto.is_running():
            self.unknown_because = "torch.profiler is running, and only one profiler can run"
        if self.unknown_because:
            return
        try:
            kineto.start_with_names_only()
            self._running = True
        except Exception as error:
            self.unknown_because = f"torch's profiler did not start ({error})"

    def stop(self) -> int:
        """Stop the profiler, and return the number of ops since ``start``."""
        if not self._running:
            return 0
        self._running = False
        return _count(kineto.stop().experimental_event_tree())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        pausing = self._running and not self._paused
        if pausing:
            self._paused = True
            kineto.set_paused(True)
        try:
            yield
        finally:
            if pausing:
                self._paused = False
                kineto.set_paused(False)


def _count(events: list[Any]) -> int:
    """Count the outermost ops in a tree of profiler events."""
    total = 0
    for event in events:
        namespace, is_op, _ = event.name.partition("::")
        if namespace not in ("autograd", "profiler"):  # Skip backward and record_function's own ops.
            total += 1 if is_op and _is_operator(event.name) else _count(event.children)
    return total


def _is_operator(name: str) -> bool:
    """Return whether the event is a real op. The name of a ``record_function`` can contain ``::`` too."""
    namespace, _, operator = name.partition("::")
    return namespace == "aten" or (
        namespace in torch.ops and hasattr(getattr(torch.ops, namespace), operator)
    )
