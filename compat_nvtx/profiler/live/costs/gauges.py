"""Read how much memory is in use, cheaply enough to ask after each outermost range."""

import sys
from typing import NamedTuple

import torch

from ....internals.cuda import devices_with_a_context
from ....util.signals import ignoring

if sys.platform != "win32":
    import resource


class CudaMemory(NamedTuple):
    now: int
    peak: int
    """This and ``reserved`` are the maxima since the program last reset the peak statistics."""
    reserved: int
    retries: int
    """This counts how often the allocator had to empty its cache, which waits for the device."""


def of_cuda() -> CudaMemory | None:
    """Read the fullest device. Programs read and reset the peak themselves, so we never reset it."""
    readings = []
    for device in devices_with_a_context():
        with ignoring(RuntimeError, KeyError, AttributeError):
            stats = torch.cuda.memory_stats_as_nested_dict(device)
            allocated, reserved = stats["allocated_bytes"]["all"], stats["reserved_bytes"]["all"]
            readings.append(
                CudaMemory(
                    allocated["current"], allocated["peak"], reserved["peak"], stats["num_alloc_retries"]
                )
            )
    return max(readings, key=lambda reading: reading.peak, default=None)


def process_peak() -> int:
    """Return the process's peak resident memory in bytes, or 0 on Windows."""
    if sys.platform == "win32":
        return 0
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
