"""How long torch compiles. Callbacks that are registered with Dynamo would not outlive its reset."""

import time
from collections import deque

from .patches import around

_HANDLER = "torch._dynamo.callback:CompilationCallbackHandler"
_LOSS = "recompiles will count as ordinary calls in timing tables"


class _Compilations:
    """All in nanoseconds of the monotonic clock."""

    __slots__ = ("latest", "since", "total")

    def __init__(self) -> None:
        self.total = 0
        self.since = time.perf_counter_ns()
        self.latest: deque[tuple[int, int]] = deque(maxlen=256)

    def between(self, start: int, end: int) -> int:
        return sum(ended - began for began, ended in self.latest.copy() if start <= ended <= end)


compilations = _Compilations()


@around(f"{_HANDLER}.run_start_callbacks", purpose="time compilations", stage="timing", loss=_LOSS)
def _started(*_: object, **__: object) -> None:
    compilations.since = time.perf_counter_ns()
    if _started.calls > 2:  # a backward pass can be compiled inside a compilation
        _ended.require_a_call()


@around(f"{_HANDLER}.run_end_callbacks", purpose="time compilations", stage="timing", loss=_LOSS)
def _ended(*_: object, **__: object) -> None:
    began, compilations.since = compilations.since, time.perf_counter_ns()
    _started.require_a_call()
    if _started.calls:
        compilations.total += compilations.since - began
        compilations.latest.append((began, compilations.since))


PATCHES = (_started, _ended)
