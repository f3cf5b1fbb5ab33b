"""Measure compile time, and report it to the ranges that are open during the compilation."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from ...internals.fallbacks import warning_on_failure
from ...internals.flags import is_called_by
from ...internals.patches import Hook, Instead, around
from ...internals.skip_dynamo import call_without_dynamo
from ...listeners.open_ranges.calls import note_compilation

_HANDLER = "torch._dynamo.callback:CompilationCallbackHandler"
_STAGE = "timing"
_LOSS = "recompiles will count as ordinary calls in timing tables"
_PURPOSE = "time compilations"
_CAUSE = (
    "torch.compiler.reset() drops Dynamo's callbacks, and they run once for threads that compile together"
)

watchers: list[Callable[[bool], object]] = []
"""Callbacks that receive True when a thread starts compiling, and False when it finishes."""
counters: list[Callable[[int, bool], object]] = []
"""Callbacks that receive a compilation's duration in nanoseconds, and whether it compiled new code."""
_began: dict[int, list[int]] = {}
"""Maps each thread to the start times of its compilations, which can nest, as for a backward pass."""


def _start() -> None:
    _began.setdefault(threading.get_ident(), []).append(time.perf_counter_ns())
    for watcher in watchers:
        watcher(True)


def _end(*, is_new_code: bool) -> None:
    nested = _began.get(threading.get_ident(), [])
    if len(nested) > 1:
        nested.pop()
    elif nested:
        began, ended = _began.pop(threading.get_ident())[0], time.perf_counter_ns()
        note_compilation(began, ended)
        for counter in counters:
            call_without_dynamo(counter, ended - began, is_new_code)
        for watcher in watchers:
            watcher(False)


def is_compiling(thread: int) -> bool:
    return thread in _began


@contextlib.contextmanager
def _timed(callbacks: Any, is_new_code: bool) -> Iterator[Any]:
    _start()
    try:
        with callbacks as entered:
            yield entered
    finally:
        with warning_on_failure(_STAGE, _LOSS):
            _end(is_new_code=is_new_code)


@around(
    "torch._dynamo.convert_frame:_compile",
    purpose=_PURPOSE,
    cause="Dynamo's callbacks miss its search for the failed guard, and an attempt at the recompile limit",
    stage=_STAGE,
    loss=_LOSS,
)
def _around_attempt(*_: object, **__: object) -> Hook:
    with _timed(contextlib.nullcontext(), is_new_code=True):
        yield
    return None


@around(
    f"{_HANDLER}.install_callbacks", purpose=_PURPOSE, cause=_CAUSE, since=(2, 6), stage=_STAGE, loss=_LOSS
)
def _around_compilation(*arguments: object, **__: object) -> Hook:
    """Time a compilation. Autotuning and CUDA graph recording are timed but do not count as new code."""
    triggers = {getattr(each, "name", None) for each in arguments}
    return Instead(
        _timed((yield), triggers.isdisjoint({"TRITON_AUTOTUNING", "CUDAGRAPH_RECORDING", "LAZY_BACKWARD"}))
    )


@around(
    "torch._functorch._aot_autograd.runtime_wrappers:track_graph_compiling",
    purpose=_PURPOSE,
    cause="a backward graph is compiled in its first pass, and no callback runs for that",
    until=(2, 8),
    stage=_STAGE,
    loss=_LOSS,
)
def _around_backward_compilation(*_: object, **__: object) -> Hook:
    return Instead(_timed((yield), is_new_code=False))


def _around_tuning(*_: object, **__: object) -> Hook:
    with _timed(contextlib.nullcontext(), is_new_code=False):
        yield
    return None


_TUNING = [
    around(
        f"torch._inductor.runtime.triton_heuristics:CachingAutotuner.{method}",
        purpose="count the tuning of a Triton kernel as compile time, and its launches for nothing",
        cause="torch has turned its callback for that off",
        since=(2, 9),
        stage=_STAGE,
        loss="tuning will count as a kernel's own time",
    )(_around_tuning)
    for method in ("autotune_to_one_config", "coordinate_descent_tuning")
]


def require_timed_compilation() -> None:
    """Warn if the compilation that has reached its backend is not timed. An export may have no callbacks."""
    if is_called_by("torch._dynamo.convert_frame", "_compile"):
        _around_attempt.require_a_call()
        _around_compilation.require_a_call()


PATCHES = (_around_attempt, _around_compilation, _around_backward_compilation, *_TUNING)
