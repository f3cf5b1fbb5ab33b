"""How long torch compiles. Callbacks that are registered with Dynamo would not outlive its reset."""

import time
from collections.abc import Callable

from .patches import around

_HANDLER = "torch._dynamo.callback:CompilationCallbackHandler"
_LOSS = "recompiles will count as ordinary calls in timing tables"


def watch_compilations(on_compiled: Callable[[int], None]) -> None:
    """Report the nanoseconds of each compilation."""
    since = time.perf_counter_ns()

    @around(f"{_HANDLER}.run_start_callbacks", purpose="time compilations", stage="timing", loss=_LOSS)
    def started(*_: object, **__: object) -> None:
        nonlocal since
        since = time.perf_counter_ns()
        if started.calls > 2:  # a backward pass can be compiled inside a compilation
            ended.require_a_call()

    @around(f"{_HANDLER}.run_end_callbacks", purpose="time compilations", stage="timing", loss=_LOSS)
    def ended(*_: object, **__: object) -> None:
        nonlocal since
        began, since = since, time.perf_counter_ns()
        started.require_a_call()
        if started.calls:
            on_compiled(since - began)

    started.install()
    ended.install()
