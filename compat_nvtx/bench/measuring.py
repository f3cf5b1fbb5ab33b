"""Time a callable."""

import dataclasses
import math
import os
import time
from collections.abc import Callable

import torch

from ..internals.cuda import wait_for_devices
from ..profiler.live.other_devices import wait_for_others
from ..profiler.record.benchmarks import PerfResult
from ..util.errors import InputError
from ..util.files import FilePath
from .circumstances import describe_session, now
from .memory import PeakMemory
from .results import from_samples

_MIN_SECONDS = 1.0
_MIN_SAMPLES = 10


def _clock() -> float:
    """Synchronize the devices, and return the time. This never creates a CUDA context."""
    wait_for_devices()
    wait_for_others()
    return time.perf_counter()


def _seconds_per_call(func: Callable[[], object], calls: int = 1) -> float:
    start = _clock()
    for _ in range(calls):
        func()
    return (_clock() - start) / calls


def _check_arguments(func: object, warm_up: object, iters: object) -> None:
    if not callable(func):
        raise TypeError(f"func must be callable, such as lambda: model(x), not {type(func).__name__}")
    for name, value, least in (("warm_up", warm_up, 0), ("iters", iters, 1)):
        if type(value) is not int or value < least:
            raise ValueError(f"{name} must be a whole number from {least}, not {value!r}")


def time_func(func: Callable[[], object], warm_up: int = 25, iters: int = 50) -> float:
    """Return the mean seconds per call of ``func``, including the work that it queues on the device.

    Args:
        func: The callable to time. It takes no arguments, as in ``lambda: model(x)``.
        warm_up: The number of untimed calls to make first.
        iters: The number of timed calls. The device is synchronized before the first and after the last.

    >>> from compat_nvtx import bench
    >>> seconds = bench.time_func(lambda: sum(range(100)), warm_up=2, iters=5)
    """
    _check_arguments(func, warm_up, iters)
    for _ in range(warm_up):
        func()
    return _seconds_per_call(func, iters)


def measure(
    func: Callable[[], object],
    warm_up: int = 25,
    iters: int | None = None,
    *,
    name: str | None = None,
    items_per_call: float = 1,
    load_engine: Callable[[], object] | None = None,
    engine_file: FilePath | None = None,
    identify: bool = False,
) -> PerfResult:
    """Benchmark ``func``, and return its timing statistics, its peak memory and a description of the machine.

    The first call is timed separately, since it may compile. The warm-up calls follow, and then the samples.

    Args:
        func: The callable to time. It takes no arguments, as in ``lambda: model(x)``.
        warm_up: The number of untimed calls between the first call and the samples.
        iters: The number of samples, each of one call. By default, calls run for at least a second, in blocks
            long enough to make the clock's overhead negligible.
        name: The name of the result. By default it is the name of ``func``.
        items_per_call: The number of items that one call processes, such as the batch size. The throughput is
            this divided by the median time.
        load_engine: A callable that loads the model or engine. It is called once, before ``func``, and timed.
        engine_file: The path of an engine file whose size is recorded. It must exist after the first call.
        identify: If true, the result includes the user name, host name, IP address and unredacted command.

    >>> from compat_nvtx import bench
    >>> result = bench.measure(lambda: sum(range(100)), iters=5, name="sum")
    >>> result.name, result.samples
    ('sum', 5)
    """
    _check_arguments(func, warm_up, 1 if iters is None else iters)
    if not 0 < items_per_call < math.inf:
        raise ValueError(f"items_per_call must be above 0, not {items_per_call!r}")
    start, memory = now(), PeakMemory()
    load_seconds = None if load_engine is None else _seconds_per_call(load_engine)
    first_call = _seconds_per_call(func)
    # Check only now, since the first call may be what builds the file.
    if engine_file is not None and not os.path.isfile(engine_file):
        raise InputError(f"there is no engine file {os.fspath(engine_file)}")
    for _ in range(warm_up):
        func()
    samples = _samples_in_blocks(func) if iters is None else []
    samples += [_seconds_per_call(func) for _ in range((iters or _MIN_SAMPLES) - len(samples))]
    peak_cpu, peak_gpu = memory.cpu_bytes(), memory.gpu_bytes()
    name = str(getattr(func, "__name__", type(func).__name__) if name is None else name)
    return dataclasses.replace(
        from_samples(name, samples, describe_session(start, identify=identify), items_per_call),
        first_call_seconds=first_call,
        peak_cpu_bytes=peak_cpu,
        peak_gpu_bytes=peak_gpu,
        engine_load_seconds=load_seconds,
        engine_file_bytes=None if engine_file is None else os.path.getsize(engine_file),
    )


def _samples_in_blocks(func: Callable[[], object]) -> list[float]:
    """Return the seconds per call of each timed block, or nothing if torch's ``Timer`` cannot be imported."""
    try:
        from torch.utils.benchmark import Timer
    except ImportError:  # it needs setuptools, which old releases of torch do not install
        return []
    # With its defaults, Timer would initialize CUDA and limit torch to one thread.
    timer = Timer("func()", timer=_clock, globals={"func": func}, num_threads=torch.get_num_threads())
    return list(timer.blocked_autorange(min_run_time=_MIN_SECONDS).times)
