"""What timing must know of torch: whether CUDA, a graph capture, a profiler or a compilation is under way."""

import functools
import time
from collections.abc import Callable
from typing import Any

import torch

from ..diagnostics import warn_once
from .patching import around
from .tracers import flags_of, is_capturing_cuda_graph

CUDA_STARTED = "_initialized"
cuda_flags = flags_of(torch.cuda, CUDA_STARTED)
PROFILING = "_is_profiler_enabled"
profiler_flags = flags_of(torch.autograd.profiler, PROFILING)

_autograd: Any = torch.autograd
_capturing: set[int] = set()


def open_profiler_range(name: str) -> object:
    """Unlike ``record_function``, this is no operator, so no tracer can put it in a graph."""
    try:
        return _autograd._record_function_with_args_enter(name)
    except Exception as error:
        warn_once("profiler", f"ranges will be missing from torch.profiler's traces ({error!r})")
        return None


def close_profiler_range(handle: object) -> None:
    _autograd._record_function_with_args_exit(handle)


@functools.cache
def watch_captures() -> Callable[[], bool]:
    """Returns a function that tells whether any thread is capturing a CUDA graph."""

    def capture_begin(original: Any, graph: object, *args: Any, **kwargs: Any) -> Any:
        _capturing.add(id(graph))
        try:
            return original(graph, *args, **kwargs)
        except BaseException:
            _capturing.discard(id(graph))
            raise

    def capture_end(original: Any, graph: object) -> Any:
        try:
            return original(graph)
        finally:
            _capturing.discard(id(graph))

    for hook in (capture_begin, capture_end):
        if hasattr(torch.cuda.CUDAGraph, hook.__name__):
            around(torch.cuda.CUDAGraph, hook.__name__)(hook)
    return lambda: bool(_capturing) or is_capturing_cuda_graph()


def watch_compilations(on_compiled: Callable[[int], None]) -> None:
    """Report the nanoseconds of each compilation. Registered callbacks would not outlive a Dynamo reset."""
    since = time.perf_counter_ns()

    def started(original: Any, *args: Any) -> Any:
        nonlocal since
        since = time.perf_counter_ns()
        return original(*args)

    def ended(original: Any, *args: Any) -> Any:
        nonlocal since
        began, since = since, time.perf_counter_ns()
        on_compiled(since - began)
        return original(*args)

    try:
        from torch._dynamo.callback import CompilationCallbackHandler

        around(CompilationCallbackHandler, "run_start_callbacks")(started)
        around(CompilationCallbackHandler, "run_end_callbacks")(ended)
    except Exception as error:
        warn_once("compile time", f"recompiles will count as ordinary calls in timing tables ({error!r})")
